"""Real JupyterLab and Vite through previews, in headless Chromium.

The apps run as processes on their sandboxes' loopback addresses. The browser resolves no name but
the previews'.
"""

import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from lab.kubelet import EXECD_PORT
from lab.process import Process, eventually, free_port
from lab.sandgate import KEY_HEADER
from support import create, execd
from team import DOMAIN, link

expect.set_options(timeout=30_000)
OPEN_SOCKET = """url => new Promise(done => {
  const socket = (window.socket = new WebSocket(url.replace("https", "wss") + "shout"));
  socket.onmessage = () => done(true);
  socket.onclose = () => done(false);
})"""
FETCH = """([url, options]) => fetch(url, options).then(it => it.text(), () => "blocked")"""


@pytest.fixture(scope="module")
def tools():
    script = Path(__file__).parents[1] / "hack/browser/install"
    return [Path(it) for it in subprocess.check_output([script], text=True).splitlines()]


@pytest.fixture(scope="module")
def browser(tools):
    names = f"--host-resolver-rules=MAP *.{DOMAIN} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tools[1], args=[names, "--no-proxy-server", "--disable-quic"]
        )


@pytest.fixture
def page(browser, cleanup):
    return cleanup(browser.new_context(ignore_https_errors=True)).new_page()


@pytest.fixture
def serve(team, ann, tmp_path, cleanup):
    """Runs a command with `{ip}` and `{port}` in it for a new sandbox, and returns a link to it."""

    def serve(command):
        id, port = create(ann), free_port()
        ip = team.workloads.kubelet.address("ns-a", id)
        words = [str(word).format(ip=ip, port=port) for word in command]
        cleanup(Process(words, tmp_path / "app.log", {"HOME": str(tmp_path)}))
        eventually(
            lambda: ann.get(f"/v1/sandboxes/{id}/proxy/{port}/").status_code != 502, 60, every=0.2
        )
        return link(ann, id, port)

    return serve


def origin(url):
    return url.partition(".sandgate/")[0]


def test_jupyterlab_logs_in_and_runs_a_kernel(tools, serve, page, tmp_path):
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [tools[0] / "bin/jupyter-lab", "--ip={ip}", "--port={port}", "--no-browser", tmp_path]
    url = serve([*command, "--allow-root", "--IdentityProvider.token=own", *offline])
    page.goto(url)
    assert page.url.startswith(f"{origin(url)}login")
    page.fill("#password_input", "own")
    page.click("#login_submit")
    page.locator('.jp-LauncherCard[data-category="Notebook"]').click()
    expect(page.locator(".jp-StatusBar-Widget, #jp-main-statusbar")).to_contain_text("Idle")
    page.locator(".jp-Notebook .cm-content").fill("6 * 7")
    page.keyboard.press("Shift+Enter")
    expect(page.locator(".jp-OutputArea-output")).to_have_text("42")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(page.locator("#jp-main-dock-panel")).to_be_visible()
    assert "sandgate_sandbox" not in page.url + page.evaluate("document.cookie")


def test_vite_reloads_a_module_in_place(tools, serve, page, tmp_path):
    def write(text):
        module = f"document.body.textContent = '{text}'; import.meta.hot.accept()"
        (root / "main.js").write_text(module)

    (root := tmp_path / "app").mkdir()
    (root / "index.html").write_text('<body><script type="module" src="/main.js"></script>')
    write("first")
    url = serve([tools[0] / "node_modules/.bin/vite", root, "--host={ip}", "--port={port}"])
    with page.expect_console_message(lambda message: message.text == "[vite] connected."):
        page.goto(url)
    expect(page.locator("body")).to_have_text("first")
    page.evaluate("window.sameDocument = true")
    write("second")
    expect(page.locator("body")).to_have_text("second")
    assert page.evaluate("window.sameDocument") and page.url == origin(url)


def test_second_previews_page_neither_reads_the_first_nor_sets_its_cookies(team, ann, page):
    first, second = (link(ann, create(ann), EXECD_PORT) for _ in range(2))
    # The first one's app is as careless as can be.
    careless = f"{origin(first)}reply?status=200&body=secret&access-control-allow-credentials=true"
    careless += f"&access-control-allow-origin={origin(second).rstrip('/')}"
    asked = [careless, {"credentials": "include"}]
    page.goto(first)
    assert page.evaluate(FETCH, asked) == "secret" and page.evaluate(OPEN_SOCKET, origin(first))

    page.goto(
        f"{second}reply?status=200&body=page&content-type=text/html&set-cookie=tossed=1;Domain={DOMAIN}"
    )
    assert page.evaluate("document.cookie") == "tossed=1"
    assert page.evaluate(FETCH, asked) == "blocked" and not page.evaluate(
        OPEN_SOCKET, origin(first)
    )
    assert team.replicas[0].record(rules=["preview"])["status"] == 403
    framed = """url => new Promise(done => {
      const frame = Object.assign(document.createElement("iframe"), { src: url });
      frame.onload = () => done(frame.contentDocument);
      document.body.append(frame);
    })"""
    assert page.evaluate(framed, origin(first)) is None
    page.evaluate(f"document.cookie = '__Host-sandgate-token=x; Secure; Domain={DOMAIN}'")
    response = page.goto(origin(first))
    assert response.status == 200 and "cookie" not in dict(response.json()["headers"])


def test_preview_and_its_cookies_work_in_a_frame_on_another_site(ann, page, faulty):
    url = link(ann, create(ann), EXECD_PORT)
    page.goto(faulty.url)
    page.set_content(
        f'<iframe src="{url}reply?status=200&content-type=text/html&set-cookie=own=1"></iframe>'
    )
    frame = page.frames[1]
    assert frame.url.startswith(f"{origin(url)}reply")
    assert '["cookie","own=1"]' in frame.evaluate(FETCH, ["/", {}])
    assert frame.evaluate(OPEN_SOCKET, origin(url))


def test_revocation_holds_for_a_browser_that_is_in(ann, page):
    url = link(ann, id := create(ann), EXECD_PORT)
    assert page.goto(url).status == page.reload().status == 200
    assert page.evaluate(OPEN_SOCKET, origin(url))
    ann.delete(f"/v1/sandboxes/{id}/tokens").raise_for_status()
    page.wait_for_function("socket.readyState === WebSocket.CLOSED")
    assert page.reload().status == page.goto(url).status == 401


def test_sandboxs_page_does_not_run_on_the_gateways_origin(team, ann, page):
    id = create(ann)
    html = "<title>still</title><script>document.title='ran'</script>"
    reply = f"reply?status=200&content-type=text/html&body={html}"
    page.goto(link(ann, id, EXECD_PORT) + reply)
    assert page.title() == "ran"
    # As a front proxy would.
    page.set_extra_http_headers({KEY_HEADER: "ann"})
    page.goto(f"{team.urls['gateway']}{execd(id)}/{reply}")
    assert page.title() == "still"
