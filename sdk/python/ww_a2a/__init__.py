"""An alias of `a2a_hub`."""
