"""The page and its routes. The routes serve only the page, so the API's schema omits them."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from malstm.explain.page import render_page
from malstm.model import Model
from malstm.reporting.templating import render_template
from malstm.server import settings as limits
from malstm.server.fields import RequestModel
from malstm.server.request_guard import TABLES_PATH
from malstm.server.tables import jobs
from malstm.server.tables.streaming import JobStreamer

_SCRIPTS = ("requests.js", "table_input.js", "table_results.js", "tables.js")
_STYLES = ("home.css", "tables.css")


def add_table_routes(router: APIRouter, model: Model) -> list[str]:
    """Return the paths that were added."""
    page, streamer = _render_page(), JobStreamer()

    @router.get(TABLES_PATH, include_in_schema=False)
    async def get_tables_page() -> Response:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    def add_job_route[Body: RequestModel](
        name: str, body_type: type[Body], job: Callable[[Model, Body], Any], *, is_long: bool
    ) -> str:
        @router.post(path := f"{TABLES_PATH}/{name}", include_in_schema=False)
        async def stream_job(request: body_type) -> Response:  # type: ignore[valid-type]
            return streamer.stream_job(lambda: job(model, request), is_long=is_long)

        return path

    return [
        TABLES_PATH,
        add_job_route("preview", jobs.PreviewRequest, jobs.preview_table, is_long=False),
        add_job_route("deduplicate", jobs.DeduplicateRequest, jobs.deduplicate_table, is_long=True),
        add_job_route("cluster", jobs.ClusterRequest, jobs.cluster_table, is_long=True),
        add_job_route("link", jobs.LinkRequest, jobs.link_uploads, is_long=True),
        add_job_route("export-rows", jobs.ExportRowsRequest, jobs.export_rows, is_long=False),
        add_job_route("export-links", jobs.ExportLinksRequest, jobs.export_links, is_long=False),
    ]


def _render_page() -> str:
    assets = files("malstm.server") / "assets"
    script, style = (
        "".join((assets / name).read_text("utf-8") for name in names)
        for names in (_SCRIPTS, _STYLES)
    )
    body = render_template(
        "server/assets/tables.html",
        max_file_bytes=limits.MAX_FILE_BYTES,
        max_rows=limits.MAX_TABLE_ROWS,
    )
    return render_page("malstm: deduplicate, cluster or link a table", body, script, style)
