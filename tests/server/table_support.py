"""Tables for the tests of the table page, and a client for its routes."""

import base64
import json
import threading
import time

from malstm.progress import report_progress

TICKETS = (
    "id;message;team\r\n"
    "1;Where is my invoice?;billing\r\n"
    '2;"Café; closed?";shop\r\n'
    "3;where is my  invoice;billing\r\n"
    "4;WHERE IS MY INVOICE?;support\r\n"
    "5;I cannot log in;support\r\n"
)
TICKET_LINES = TICKETS.splitlines(keepends=True)
CUSTOMERS = "name,city\nAcme Tools Ltd,Leeds\nBlue Harbor Foods,Boston\nZygmunt Florists,Lodz\n"
SUPPLIERS = "company,town\nBlue Harbor Foods,Boston\nQuartz Mining,Perth\nACME TOOLS LTD,Leeds\n"
TOPIC_TEXTS = [
    f"{topic} {suffix}"
    for suffix in ("today", "please", "now", "again", "soon", "for me", "quickly", "this week")
    for topic in ("reset my forgotten password", "ship the delayed parcel", "refund the invoice")
]


def create_upload(name, content, **options):
    content = content.encode() if isinstance(content, str) else content
    return {"name": name, "content": base64.b64encode(content).decode(), **options}


def post_job(client, route, **body):
    """Return the last event of the response."""
    response = client.post(f"/tables/{route}", json=body)
    assert response.status_code == 200, response.text
    *progress_events, last_event = map(json.loads, response.content.splitlines())
    assert all(event.keys() == {"progress"} for event in progress_events)
    return last_event


def get_result(client, route, **body):
    event = post_job(client, route, **body)
    assert "result" in event, event
    return event["result"]


def decode_file(file):
    return base64.b64decode(file["content"])


def block_deduplication(monkeypatch):
    """Make the job report 25% until it is cancelled. Return the event that is then set."""
    stopped = threading.Event()

    def report_until_cancelled(*_, **__):
        deadline = time.monotonic() + 120
        try:
            while time.monotonic() < deadline:
                report_progress("comparisons", 1, 4)
                time.sleep(0.01)
        finally:
            stopped.set()

    monkeypatch.setattr("malstm.server.tables.jobs.deduplicate", report_until_cancelled)
    return stopped
