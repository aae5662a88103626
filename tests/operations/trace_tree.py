"""A trace context for a caller, with queries over the received spans."""

import secrets

from harness import wait_until


class Trace:
    def __init__(self, receiver, is_sampled=True, tracestate=None):
        self.receiver = receiver
        self.id, self.root_span_id = secrets.token_hex(16), secrets.token_hex(8)
        self.traceparent = f"00-{self.id}-{self.root_span_id}-{is_sampled:02x}"
        self.headers = {"traceparent": self.traceparent} | ({"tracestate": tracestate} if tracestate else {})

    @property
    def spans(self):
        return self.receiver.get_trace_spans(self.id)

    def find_spans(self, service=None, name=None, ancestor_id=None, attributes=None, parent_id=None):
        """Returns the spans that match every given filter. `attributes` is a subset of the span's attributes."""
        return [
            span
            for span in self.spans
            if (service is None or span.service == f"a2a-hub-{service}")
            and name in (None, span.name)
            and parent_id in (None, span.parent_id)
            and (ancestor_id is None or ancestor_id in self.get_ancestor_ids(span))
            and (attributes or {}).items() <= span.attributes.items()
        ]

    def get_span(self, *args, **options):
        matching_spans = self.find_spans(*args, **options)
        assert matching_spans, f"no span matches {args} {options} in:\n{self}"
        return matching_spans[0]

    def wait_for_span(self, **filters):
        try:
            return wait_until(lambda: self.find_spans(**filters), description=f"a span with {filters}", interval=0.01)[
                0
            ]
        except AssertionError as error:
            error.add_note(str(self))
            raise

    def get_ancestor_ids(self, span):
        """Returns the ancestors' ids, parent first. The last id is of a span that was not received."""
        parent_ids = {other_span.id: other_span.parent_id for other_span in self.spans}
        ancestor_ids = [span.parent_id]
        while ancestor_ids[-1] in parent_ids:
            ancestor_ids.append(parent_ids[ancestor_ids[-1]])
        return ancestor_ids

    def __str__(self):
        def format_subtree(parent_id, depth):
            for span in (span for span in self.spans if span.parent_id == parent_id):
                attributes = {name: value for name, value in span.attributes.items() if not name.startswith("db.")}
                yield f"{'  ' * depth}{span.name} [{span.service} {span.kind}] {span.id} {attributes}"
                yield from format_subtree(span.id, depth + 1)

        root_ids = {span.parent_id for span in self.spans} - {span.id for span in self.spans}
        return "\n".join(line for root_id in root_ids for line in [f"({root_id})", *format_subtree(root_id, 1)])


def parse_traceparent(traceparent):
    """Returns the trace id, the span id and the sampled flag of `traceparent`."""
    _, trace_id, span_id, flags = traceparent.split("-")
    return trace_id, span_id, bool(int(flags, 16) & 1)
