"""Which forge a repository's settings name, and which token goes to it. Nothing here connects."""

import pytest

from gateway.team.forges.address import locate
from gateway.team.forges.connect import NoForge, connect
from gateway.team.forges.port import Site
from gateway.team.settings import Repository

GITHUB = Site("github", "https://api.github.com", "acme/app")
OURS = "https://git.example.com"
SITES = [
    ({"url": "https://github.com/acme/app"}, GITHUB),
    ({"url": " https://bob:pw@GitHub.com/acme/app.git/ "}, GITHUB),
    ({"url": "git@github.com:acme/app.git"}, GITHUB),
    ({"url": "ssh://git@ssh.github.com:443/acme/app.git"}, GITHUB),
    ({"url": "/srv/app.git", "github": "acme/app"}, GITHUB),
    ({"url": "git@alias:app.git", "github": "acme/app"}, GITHUB),
    (
        {"url": f"{OURS}/acme/app", "api_url": f"{OURS}/api/v3/"},
        Site("github", f"{OURS}/api/v3", "acme/app"),
    ),
    ({"url": f"{OURS}/acme/app", "forge": "GitHub"}, Site("github", f"{OURS}/api/v3", "acme/app")),
    (
        {"url": "git@gitlab.com:acme/web/app.git"},
        Site("gitlab", "https://gitlab.com/api/v4", "acme/web/app"),
    ),
    (
        {"url": "http://gitlab.example.com:8080/acme/app"},
        Site("gitlab", "http://gitlab.example.com:8080/api/v4", "acme/app"),
    ),
    (
        {"url": f"{OURS}/lab/acme/app", "api_url": f"{OURS}/lab/api/v4"},
        Site("gitlab", f"{OURS}/lab/api/v4", "acme/app"),
    ),
    (
        {"url": "https://codeberg.org/acme/app"},
        Site("gitea", "https://codeberg.org/api/v1", "acme/app"),
    ),
    (
        {"url": f"{OURS}/git/acme/app.git", "forge": "forgejo"},
        Site("gitea", f"{OURS}/git/api/v1", "acme/app"),
    ),
    (
        {"url": "ssh://git@ssh.example.com:2222/acme/app", "forge": "gitea", "api_url": OURS},
        Site("gitea", f"{OURS}/api/v1", "acme/app"),
    ),
    ({"url": f"{OURS}/acme/app"}, None),
    ({"url": "https://github.com.example.com/acme/app"}, None),
    ({"url": "https://github.com/acme"}, None),
    ({"url": "https://other.example.com/acme/app", "api_url": f"{OURS}/api/v3"}, None),
    ({"url": "/srv/acme/app.git", "forge": "gitea"}, None),
]


@pytest.mark.parametrize(("settings", "site"), SITES)
def test_the_forge_is_taken_from_the_url_where_that_is_plain(settings, site):
    assert locate(Repository(**settings)) == site


def test_githubs_token_is_not_for_another_forge():
    with pytest.raises(NoForge, match="GITLAB_TOKEN is not set"):
        connect(Repository(url=f"{OURS}/acme/app", forge="gitlab"), {"GITHUB_TOKEN": "t" * 20})


async def test_git_gets_the_token_only_on_the_forges_own_host():
    env = {"GITHUB_TOKEN": " the-token-0123456789\n"}
    own = connect(Repository(url=f"{OURS}/acme/app", api_url=f"{OURS}/api/v1"), env)
    mirrored = connect(Repository(url=f"{OURS}/acme/app", github="acme/app"), env)

    assert (await own.git_login()).password == "the-token-0123456789"
    assert await mirrored.git_login() is None
