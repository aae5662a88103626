version: v2
lint:
  use: [STANDARD]
  except:
    # These APIs are internal, and all their callers ship in one binary. RPCs share request and response types
    # intentionally, so that one access check or conversion serves several of them.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
    # A service has the name of its role, which appears in spans and metrics: hub.v1.Router/Send.
    - SERVICE_SUFFIX
