"""GitHub's REST API for pull requests, and Gitea's, which resembles it.

The routes and fields of GitHub's API version 2022-11-28 follow `octokit/go-sdk` of December 2024,
which is generated from its OpenAPI description, and `docs/pulls/update.md` in
`octokit/plugin-rest-endpoint-methods.js`. Paging and rate limits follow "Using pagination in the
REST API" and "Rate limits for the REST API" in `github/docs`.
"""

from datetime import datetime
from urllib.parse import urlsplit

from enginesweep.host.forges.interface import Forge, Json, Seen, time_of
from enginesweep.host.git import token_of


class GitHub(Forge):
    def create(self, branch: str, title: str, text: str) -> Seen:
        body = {"head": branch, "base": self.git.branch, "title": title, "body": text}
        return self._one("POST", "", body)

    def edit(self, number: int, title: str, text: str, *, close: bool = False) -> Seen:
        body = {"title": title, "body": text} | ({"state": "closed"} if close else {})
        return self._one("PATCH", f"/{number}", body)

    def _address(self) -> str:
        site, owner, name = self.git.url.removesuffix(".git").rsplit("/", 2)
        return f"{self.git.api or self._usual_api(site)}/repos/{owner}/{name}/pulls"

    def _usual_api(self, site: str) -> str:
        host = urlsplit(site).hostname or ""
        is_hosted = host == "github.com" or host.endswith(".ghe.com")
        return f"https://api.{host}" if is_hosted else f"{site}/api/v3"

    def _headers(self) -> dict[str, str]:
        return {
            "Authorization": f"Bearer {token_of(self.git)}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }

    def _query(self, branch: str) -> dict[str, str | int]:
        owner = self.git.project.split("/")[-2]
        return {"state": "all", "head": f"{owner}:{branch}", "per_page": 100}

    def _branch(self, head: Json) -> str:
        return str(head["ref"])

    def _seen(self, said: Json) -> Seen:
        head, base, merged_at = said["head"], said["base"], time_of(said.get("merged_at"))
        is_own = (head.get("repo") or {}).get("id") == (base.get("repo") or {}).get("id")
        return Seen(
            number=int(said["number"]),
            url=said["html_url"],
            state="merged" if merged_at else "open" if said["state"] == "open" else "closed",
            branch=self._branch(head) if is_own else None,
            base=base["ref"],
            head=head["sha"],
            created_at=datetime.fromisoformat(said["created_at"]),
            merged_at=merged_at,
            ended_by=(said.get("merged_by") or {}).get("login"),
        )


class Gitea(GitHub):
    def _usual_api(self, site: str) -> str:
        return f"{site}/api/v1"

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"token {token_of(self.git)}"}

    def _query(self, branch: str) -> dict[str, str | int]:
        return {"state": "all", "limit": 50}  # It has no filter for the head.

    def _branch(self, head: Json) -> str:
        return str(head["label"])  # Once the branch is deleted, `ref` no longer names it.
