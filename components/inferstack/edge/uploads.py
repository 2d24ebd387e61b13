"""Bounds the size of one request, and the memory that all those being read take together."""

from inferstack.edge import replies
from inferstack.edge.replies import own_backend, refuse
from inferstack.edge.syntax import Section
from inferstack.spec.edge import Edge
from inferstack.spec.scalars import quantity_bytes

_BODY_SECONDS = 120
_LONGEST_URL = 8 * 1024
_LARGEST_HEADERS = 40 * 1024
_SMALL_BODY = 128 * 1024
LARGE_BODIES_TOGETHER = 768 * 2**20


def upload_limits(edge: Edge) -> Section:
    largest = quantity_bytes(edge.max_body_size)
    message = f"The body is larger than {largest} bytes, which is edge.maxBodySize in the stack file."
    busy = "The edge is reading too many large requests."
    section = own_backend(
        "request_too_large",
        [
            refuse(413, "request_too_large", message) + " if { req.hdr(expect) -m found }",
            "# A client that is still sending would see a broken pipe, and not the answer.",
            f"http-request set-var-fmt(txn.answer) '{replies.error_body(413, 'request_too_large', message)}'",
            "http-request use-service lua.refuse_after_body",
        ],
    )
    # A huge head would fill the buffer, and the wait would end before the body has.
    heads = (f"{{ url,length gt {_LONGEST_URL} }}", f"{{ req.hdrs,length gt {_LARGEST_HEADERS} }}")
    long_head = refuse(413, "request_too_large", "The URL or the headers are too long.")
    section.include(own_backend("head_too_large", [long_head], *heads))
    section.include(
        own_backend("edge_busy", [refuse(503, "edge_busy", busy, "Retry-After 1", "Connection close")])
    )
    section.add(
        f"http-request lua.begin_upload {largest} {LARGE_BODIES_TOGETHER}"
        f" if {{ req.body_size gt {min(largest, _SMALL_BODY)} }}"
        " || { req.hdr(transfer-encoding) -m found }",
        "http-request allow if { var(req.refusal) -m found }",
        f"http-request wait-for-body time {_BODY_SECONDS}s",
        replies.hand_over("request_too_large", f"{{ req.body_len gt {largest} }}"),
        "http-response lua.forget_upload if { var(txn.upload) -m found }",
    )
    return section
