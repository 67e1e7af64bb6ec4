"""How the playground's files are served."""

import re
from posixpath import dirname, normpath

from baton.gateway.access.keys import ApiKey, Keyring
from baton.gateway.access.keys_file import digest_of
from baton.gateway.api.playground import PATHS, STATIC
from baton.gateway.http.request_body import MAX_BODY_BYTES
from baton.gateway.images import spec
from tests.support.gateway.rig import bearer, serve

LIBRARY = "vendor/markdown-it/markdown-it.esm.min.mjs"


async def test_the_files_need_no_key_and_the_policy_allows_only_them(smol):
    async with serve(smol, Keyring([ApiKey(digest_of("secret"))])) as gateway:
        async with gateway.http.get("/") as page:
            policy, tag = page.headers["Content-Security-Policy"], page.headers["ETag"]
        assert {"default-src 'none'", "trusted-types 'none'"} < set(policy.split("; "))
        assert {source for rule in policy.split("; ") for source in rule.split()[1:]} == {
            "'none'",
            "'self'",
            "'script'",
            "blob:",
        }
        assert [rule for rule in policy.split("; ") if "blob:" in rule] == ["img-src 'self' blob:"]
        for path, headers, status in (
            ("/", {"If-None-Match": tag}, 304),
            (f"/playground/{LIBRARY}", {"If-None-Match": tag}, 200),
            ("/playground/__init__.py", {}, 401),
            ("/playground/..%2f__init__.py", bearer("secret"), 404),
            ("/playground/vendor/", bearer("secret"), 404),
        ):
            async with gateway.http.get(path, headers=headers) as answer:
                assert answer.status == status, path


async def test_a_large_file_is_compressed_for_a_client_that_accepts_it(gateway):
    whole = (STATIC / LIBRARY).read_bytes()
    for accepted, most in (("gzip, br", len(whole) // 2), ("identity", len(whole))):
        async with gateway.http.get(
            f"/playground/{LIBRARY}", headers={"Accept-Encoding": accepted}
        ) as answer:
            assert (await answer.read(), answer.content_type) == (whole, "text/javascript")
            assert answer.content_length <= most
            assert ("Content-Encoding" in answer.headers) == (accepted != "identity")


def test_the_pages_limits_on_images_are_the_servers():
    limits = dict(re.findall(r"export const (\w+) = (\d+);", (STATIC / "chat/image_file.js").read_text()))
    assert int(limits["IMAGES_MIB"]) * 2**20 == spec.MAX_FILE_BYTES < MAX_BODY_BYTES * 3 / 4
    assert int(limits["MEGAPIXELS"]) * 10**6 == spec.MAX_PIXELS
    assert int(limits["JPEG_MEGAPIXELS"]) * 10**6 == spec.MAX_JPEG_PIXELS


def test_each_module_is_imported_and_each_import_is_served():
    modules = {path for path in PATHS if path.endswith("js") and "/prismjs/" not in path}
    imported = {
        normpath(f"{dirname(module)}/{target}")
        for module in modules
        if "/vendor/" not in module
        for target in re.findall(
            r'(?:from |import\()"(\.[^"]+)"', (STATIC / module.split("/", 2)[2]).read_text()
        )
    }
    assert imported | {"/playground/main.js"} == modules
