"""GitLab's REST API for merge requests.

It follows API v4 as `gitlabhq/gitlabhq` describes it, in `doc/api/merge_requests.md`,
`doc/api/rest/` and "User and IP rate limits".
"""

from datetime import datetime
from typing import Literal
from urllib.parse import quote, urlsplit

from enginesweep.host.forges.interface import Forge, Json, Seen, time_of
from enginesweep.host.git import token_of

_STATES: dict[str, Literal["open", "merged", "closed"]] = {
    "opened": "open",
    "locked": "open",  # For the moment in which it is being merged.
    "merged": "merged",
    "closed": "closed",
}


class GitLab(Forge):
    def create(self, branch: str, title: str, text: str) -> Seen:
        branches = {"source_branch": branch, "target_branch": self.git.branch}
        body = {**branches, "title": title, "description": text, "remove_source_branch": True}
        return self._one("POST", "", body)

    def edit(self, number: int, title: str, text: str, *, close: bool = False) -> Seen:
        body = {"title": title, "description": text} | ({"state_event": "close"} if close else {})
        return self._one("PUT", f"/{number}", body)

    def _address(self) -> str:
        """Takes GitLab's own path from `api`. Groups nest, so `url` cannot tell it."""
        site = urlsplit(self.git.url)
        api = self.git.api or f"{site.scheme}://{site.netloc}/api/v4"
        root = urlsplit(api).path.removesuffix("api/v4").lstrip("/")
        project = quote(self.git.project.removeprefix(root), safe="")
        return f"{api}/projects/{project}/merge_requests"

    def _headers(self) -> dict[str, str]:
        return {"PRIVATE-TOKEN": token_of(self.git)}

    def _query(self, branch: str) -> dict[str, str | int]:
        return {"state": "all", "source_branch": branch, "per_page": 100}

    def _seen(self, said: Json) -> Seen:
        state = _STATES[said["state"]]
        merger = said.get("merge_user") or said.get("merged_by")
        is_own = said.get("source_project_id") == said.get("target_project_id")
        return Seen(
            number=int(said["iid"]),
            url=said["web_url"],
            state=state,
            branch=said["source_branch"] if is_own else None,
            base=said["target_branch"],
            head=said["sha"],
            created_at=datetime.fromisoformat(said["created_at"]),
            merged_at=time_of(said.get("merged_at")),
            ended_by=((merger if state == "merged" else said.get("closed_by")) or {}).get(
                "username"
            ),
        )
