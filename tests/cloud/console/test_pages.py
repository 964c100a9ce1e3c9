"""The console in Chromium: on one machine, and as a fleet runs it behind a TLS proxy."""

import csv
import json
import re
import shutil
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright
from support.cli import run_gatewayd
from support.cloud import PASSWORD, Client, Server, list_incidents, make_event
from support.fleet import Fleet
from support.mosquitto import find_free_port

from gatewayd.sim.attacks import Attack, apply_attacks

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
SECTIONS = ["/", "/incidents", "/campaigns", "/inventory", "/audit", "/set-aside", "/api"]

expect.set_options(timeout=60_000)
fleet_only = pytest.mark.parametrize("deployment", ["fleet"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=["fleet", "local"])
def deployment(request, tmp_path_factory):
    """`fleet` has PostgreSQL, nginx, and Mosquitto with a certificate for each vehicle."""
    directory, fleet = tmp_path_factory.mktemp("cloud"), None
    with ExitStack() as stack:
        if request.param == "local":
            server = stack.enter_context(Server(directory))
        else:
            fleet, db = Fleet(directory), request.getfixturevalue("postgresql").create_database()
            proxy_port, port = find_free_port(), find_free_port()
            options = "--db", db, "--listen", port, "--url", f"https://127.0.0.1:{proxy_port}"
            stack.enter_context(fleet.broker)
            stack.enter_context(fleet.run_proxy(proxy_port, port))
            server = stack.enter_context(Server(directory, *options, *fleet.get_options("cloud")))
            server.db = db

        def connect(name):
            will = f"gatewayd/{name}/status", '{"version": 1, "online": false}'
            if fleet:
                return fleet.connect_client(name, will=will)
            return closing(Client(server.broker_port, name, will=will))

        def send(name, *events, **status):
            with connect(name) as vehicle:
                if status:
                    vehicle.publish(make_status(**status), "status")
                vehicle.deliver_events(*events)

        yield SimpleNamespace(server=server, fleet=fleet, connect=connect, send=send)


@pytest.fixture(scope="module")
def context(deployment):
    """Logged in. It can reach nothing but the server."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        context = chromium.new_context(base_url=deployment.server.url, ignore_https_errors=True)
        with context.new_page() as page:
            page.goto(deployment.server.login_link)
            page.get_by_label("New password").fill(PASSWORD)
            page.get_by_label("Repeat it").fill(PASSWORD)
            page.get_by_role("button", name="Save and log in").click()
            expect(page.locator("h1")).to_have_text("Fleet")
        yield context
        chromium.close()


@pytest.fixture
def page(context, deployment):
    page, errors, origin = context.new_page(), [], deployment.server.url
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith(origin) or errors.append(sent.url))
    yield page
    page.close()
    assert errors == []


def make_status(**fields):
    return {"version": 1, "online": True, "time": time.time(), **fields}


def click_button(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.click()


def test_vehicle_is_under_attack_until_it_goes_offline_even_if_acknowledged(deployment, page):
    with deployment.connect("bus-7") as bus:
        bus.publish(make_status(mode="shadow"), "status")
        bus.deliver_events(make_event())
        page.goto("/incidents/bus-7/i1")
        click_button(page, "Acknowledge attack")
        page.goto("/")
        page.get_by_label("name").fill("half typed")
        row = page.locator("#vehicle-bus-7")
        expect(page.locator("#attacked-bus-7")).to_contain_text("admin")
        expect(row).to_contain_text(re.compile("under attack.*online.*ongoing", re.DOTALL))
        bus.abort_connection()
    expect(row).to_contain_text(re.compile("offline.*shadow.*cut off", re.DOTALL))
    expect(page.locator("#attacked-bus-7")).to_have_count(0)
    expect(page.get_by_label("name")).to_have_value("half typed")
    row.get_by_role("link", name="bus-7").click()
    expect(page.locator("#history td.wrap")).to_have_text(["offline: connection lost", "online"])


def test_incident_list_filters_pages_and_refreshes(deployment, page):
    deployment.send("van", *(make_event(f"i{n:02}", summary=f"number {n}") for n in range(60)))
    deployment.send("van", make_event("doubt", severity="suspect"))
    page.goto("/incidents")
    page.get_by_label("vehicle", exact=True).fill("VAN")
    page.get_by_label("severity").select_option("attack")
    page.get_by_label("From").fill("2020-01-01T00:00")
    click_button(page, "Filter")
    summaries = page.locator("td.clipped")
    expect(page.locator("#totals")).to_contain_text("60 incidents")
    # The list is in order of storage, which concurrent workers do not fix.
    first_page = summaries.all_inner_texts()
    assert len(first_page) == 50
    page.locator("a[href$='/i59']").focus()
    deployment.send("van", make_event("late", summary="just in"))
    expect(summaries.first).to_have_text("just in")
    expect(page.locator("a[href$='/i59']")).to_be_focused()
    expect(page.locator("#totals")).to_contain_text("61 incidents")
    page.get_by_text("Next page").click()
    expect(summaries).to_have_count(11)
    assert sorted(first_page[:49] + summaries.all_inner_texts()) == sorted(
        f"number {n}" for n in range(60)
    )
    page.get_by_text("Previous page").click()
    expect(summaries.first).to_have_text("just in")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == 61


@fleet_only
def test_refresh_does_not_move_a_pressed_link(deployment, page):
    deployment.send("slow-hand", make_event("first"))
    page.goto("/incidents?vehicle=slow-hand")
    page.locator("a[href$='/first']").hover()
    page.mouse.down()
    deployment.send("slow-hand", make_event("second"))
    page.evaluate("refreshRegions()")
    page.mouse.up()
    page.wait_for_url("**/first")


def test_operator_reads_evidence_acknowledges_corrects_and_annotates(deployment, page):
    evidence = {
        "samples": [
            {"time": 0, "id": "0B4", "action": "repair", "data": "01FF", "repaired": "0102"},
            {"time": 0, "id": "7E0", "action": "drop"},
            {"time": 0, "id": "0B4", "action": "drop", "data": "03", "genuine": "03"},
        ],
        "series": {
            "id": "0B4", "signal": "Speed", "offsets": [0, 1], "forged": [250, 250],
            "repaired": [40, 42],
        },
        "features": {"any": 1}, "mode": "shadow", "action": "repair", "actions": {"repair": 1},
        "began": 0, "time": 5,
    }  # fmt: skip
    deployment.send("taxi", make_event(**evidence))
    page.goto("/incidents/taxi/i1")
    expect(page.locator("mark")).to_have_text(["FF", "02"])
    expect(page.get_by_text("redacted")).to_be_visible()
    expect(page.locator("#class progress").first).to_be_visible()
    text = page.locator("main").inner_text()
    assert text.count("repaired") == text.count("would have been repaired") > 0
    assert "1970" not in text
    assert "neighbouring frame" in text  # an event of release 0.1 cannot vouch for it
    forged, repaired = (page.locator(f".plot .{t}").bounding_box() for t in ("attack", "good"))
    assert forged["y"] + 100 < repaired["y"]
    page.get_by_label("Note").fill("towed to the depot")
    deployment.send("taxi", make_event(sequence=1, phase="end", **evidence))
    expect(page.locator("#heading")).to_contain_text("ended")

    click_button(page, "Add note")
    expect(page.locator("#notes")).to_contain_text("towed to the depot")
    click_button(page, "Acknowledge attack")
    page.get_by_label("True class").select_option("replay")
    click_button(page, "Save correction")
    expect(page.locator("h1")).to_have_text("replay on taxi")
    [incident] = list_incidents(deployment.server.db, "--vehicle", "taxi")
    assert (incident["class"], incident["acknowledged_by"]) == ("replay", "admin")
    page.goto("/audit")
    actions = page.locator("tr", has_text="on taxi").locator("b")
    expect(actions).to_have_text(["corrected", "acknowledged", "noted"])


@fleet_only
def test_real_gateways_spoof_shows_the_signal_and_its_vehicle_page_the_digests(
    deployment, page, tmp_path, drive, write_log, model_dir
):
    log = write_log(apply_attacks(drive(8), [Attack("spoof", 4, 1)]).frames)
    uplink = "--vehicle", "car", "--state", tmp_path, *deployment.fleet.get_options("car")
    run_gatewayd("--replay", log, "--model", model_dir, *uplink)
    page.goto("/vehicles/CAR")
    expect(page.locator("#coverage")).to_contain_text(re.compile(r"\d % of frames"))
    expect(page.locator("#vehicle dd > code")).to_have_count(2)
    [document] = list_incidents(deployment.server.db, "--vehicle", "car", "--severity", "attack")
    page.goto(f"/incidents/car/{document['incident']}")
    signal, text = document["event"]["signal"], page.locator("#signal").inner_text()
    for part in (signal["id"], signal["name"], f"{signal['observed']:g}", "dropped"):
        assert part in text
    expect(page.locator(".bytes small").last).to_have_text("genuine")


@fleet_only
def test_escalation_is_shown_despite_a_selection_and_is_never_acknowledged_unseen(deployment, page):
    deployment.send("limo", *(make_event(name, severity="suspect") for name in ("a", "b")))
    page.goto("/incidents/limo/a")
    page.locator("h1").select_text()
    deployment.send("limo", make_event("a", 1))
    expect(page.get_by_role("button", name="Acknowledge attack")).to_be_visible()
    assert "limo" in page.evaluate("getSelection().toString()")

    page.goto("/incidents/limo/b")
    page.evaluate("refreshRegions = async () => {}")  # the click comes before the next refresh
    deployment.send("limo", make_event("b", 1))
    click_button(page, "Acknowledge as suspect")
    expect(page.get_by_text("Its severity changed to attack")).to_be_visible()
    expect(page.get_by_role("button", name="Acknowledge attack")).to_be_visible()


def test_campaign_is_one_row_and_is_acknowledged_by_keyboard_with_undo(deployment, page):
    for index in range(3):
        targets = [{"id": "3E9", "count": 1}]
        deployment.send(f"coach-{index}", make_event(targets=targets, model="f00d", phase="end"))
    page.goto("/campaigns")
    row = page.locator("tr", has_text="3E9")
    expect(row.locator("td.number")).to_have_text(["3", "3", "3"])
    expect(row).to_contain_text("only f00d")
    row.get_by_role("link").press("Enter")
    expect(page.get_by_text("may be a false alarm")).to_be_visible()
    page.get_by_label("Select all").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    page.get_by_role("button", name="Acknowledge selected").press("Enter")
    expect(page.locator("#totals")).to_contain_text("3 incidents, 2 not acknowledged")
    click_button(page, "Acknowledge all")
    expect(page.locator("#totals")).to_contain_text("3 incidents, 0 not acknowledged")
    click_button(page, "Undo")
    page.goto("/incidents?can_id=0x3e9")
    expect(page.locator("#totals")).to_contain_text("3 incidents, 2 not acknowledged")


def test_inventory_shows_a_differing_vehicle_and_a_model_mismatch(deployment, page):
    group = {"release": "9.9", "model": "cafe"}
    for name in ("truck-1", "truck-2"):
        deployment.send(name, make_event(phase="end"), mode="protect", **group)
    page.goto("/inventory")
    page.locator("#groups tr", has_text="9.9").get_by_role("link", name="Set").click()
    click_button(page, "Save")
    mismatch = make_event("i2", finding="model-mismatch", severity="suspect")
    deployment.send("truck-2", mismatch, mode="shadow", model_mismatch=True, **group)
    page.reload()
    expect(page.locator("#differs p a")).to_have_text(["truck-2"])
    page.locator("#mismatch").get_by_role("link", name="truck-2").click()
    expect(page.locator("#vehicle .badge")).to_have_text(["model mismatch", "differs"])
    page.get_by_role("link", name="model-mismatch").click()
    expect(page.locator("h1")).to_have_text("model-mismatch on truck-2")


def test_untrusted_text_is_escaped_and_fits_a_phone_on_every_page(deployment, page):
    series = {"id": MARKUP, "signal": MARKUP, "offsets": [0], "forged": [0], "repaired": [0]}
    event = make_event(
        **dict.fromkeys(["summary", "finding", "side", "model", "encoder"], MARKUP),
        targets=[{"id": MARKUP, "name": MARKUP, "count": 1}],
        evidence=[{"reason": MARKUP, "text": MARKUP, "id": MARKUP, "count": 1}],
        samples=[{"time": 0, "id": MARKUP, "action": "drop", "data": ""}],
        series=series,
        signal=dict.fromkeys(["id", "name", "unit"], MARKUP)
        | {"observed": 1, "expected": 2, "baseline": "genuine"},
    )
    with deployment.connect("rogue") as rogue:
        rogue.publish(MARKUP.encode())
        rogue.publish(make_status(release=MARKUP, model=MARKUP), "status")
        rogue.deliver_events(event)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/incidents/rogue/i1")
    page.get_by_label("Note").fill(MARKUP)
    click_button(page, "Add note")
    campaign = page.locator("#facts a[href^='/campaigns']").get_attribute("href")
    group = json.dumps([MARKUP, MARKUP, ""], separators=(",", ":"))
    details = ["/incidents/rogue/i1", "/vehicles/rogue", f"/inventory/expectation?group={group}"]
    for path in [*SECTIONS, *details, campaign, "/api/docs"]:
        assert page.goto(path).ok
        assert path.startswith("/api") or "<img src=x" in page.locator("main").text_content()
        expect(page.locator("main img, main script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.goto(f"/incidents?vehicle={MARKUP}")
    expect(page.get_by_label("vehicle")).to_have_value(MARKUP)


def test_values_at_schema_limits_are_rendered(deployment, context):
    lists = [[], [0], [-1e30, 1e30], [0, 5e-324], [1e30, 1e30], [1, 1 + 2e-16]]
    for index, values in enumerate(lists):
        series = {"id": "", "signal": "", "offsets": values, "forged": values, "repaired": values}
        limits = {"time": 1e11, "began": -1e10, "duration": 1e11, "count": 2**53, "loss": 1e30}
        deployment.send("odd", make_event(f"i{index}", series=series, **limits))
        assert context.request.get(f"/incidents/odd/i{index}").ok


@fleet_only
def test_token_from_the_console_works_through_the_proxy_until_revoked(page):
    page.goto("/api")
    page.get_by_label("Token name").fill("siem")
    click_button(page, "Create token")
    headers = {"Authorization": f"Bearer {page.locator('#new-token').inner_text()}"}
    assert page.request.get("/api/v1/findings", headers=headers).ok
    click_button(page, "Revoke")
    assert page.request.get("/api/v1/findings", headers=headers).status == 401


@fleet_only
def test_login_returns_to_the_requested_incident_with_a_secure_cookie(deployment, context):
    deployment.send("cab", make_event())
    url = deployment.server.url
    with context.browser.new_context(ignore_https_errors=True) as anonymous:
        page = anonymous.new_page()
        page.goto(f"{url}/incidents/cab/i1")
        page.get_by_label("Name").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        click_button(page, "Log in")
        assert page.url == f"{url}/incidents/cab/i1"
        assert [cookie["secure"] for cookie in anonymous.cookies()] == [True]


@fleet_only
def test_page_reports_a_failed_refresh(context):
    with context.new_page() as page:
        page.goto("/")
        page.route("**", lambda route: route.abort())
        page.evaluate("updatePage()")
        expect(page.locator("#stale")).to_contain_text("not updating: it shows the state of 2")
        expect(page.locator("#stale")).to_be_in_viewport()
        page.unroute("**")
        expect(page.locator("#stale")).to_be_hidden()


@fleet_only
def test_every_page_reports_a_stopped_broker(deployment, page):
    banner = page.locator(".banner", has_text=re.compile(r"No events are arriving.* since 2"))
    page.goto("/")
    deployment.fleet.broker.kill()
    try:
        expect(banner).to_be_in_viewport()
        for path in [*SECTIONS, "/password"]:
            page.goto(path)
            expect(banner).to_be_in_viewport()
    finally:
        deployment.fleet.broker.start()
    expect(banner).to_have_count(0)
