// Keeps each region marked data-live up to date by fetching the same page again. Only the nodes
// that differ are changed, so focus and text selection survive an update.
const REFRESH_INTERVAL_MS = 2000;
const REQUEST_TIMEOUT_MS = 5000;
const GUARD_MS = 1500; // longer than the time between deciding to click and clicking

const staleBanner = document.getElementById("stale");
let lastUpdate = new Date();

function patchNode(node, source) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== source.nodeValue) node.nodeValue = source.nodeValue;
    return;
  }
  if (node.isEqualNode(source)) return;
  for (const name of node.getAttributeNames()) {
    if (name !== "inert" && !source.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, source);
}

// Children with an ID are matched by it, and the others by position.
function patchChildren(parent, source) {
  const sourceIds = new Set([...source.children].map((child) => child.id));
  const childrenById = new Map();
  for (const child of [...parent.children].filter((child) => child.id)) {
    if (sourceIds.has(child.id)) childrenById.set(child.id, child);
    else child.remove();
  }
  let current = parent.firstChild;
  const removeCurrent = () => {
    const next = current.nextSibling;
    current.remove();
    current = next;
  };
  for (const child of [...source.childNodes]) {
    const isSameType = current && !current.id && current.nodeName === child.nodeName;
    const match = child.id ? childrenById.get(child.id) : isSameType && current;
    if (!match) {
      parent.insertBefore(child, current);
      guardControl(child);
      continue;
    }
    while (current && current !== match && !current.id) removeCurrent();
    if (current === match) current = current.nextSibling;
    else parent.insertBefore(match, current);
    patchNode(match, child);
  }
  while (current) removeCurrent();
}

// A control that has just appeared must not receive a click that was meant for its predecessor.
function guardControl(node) {
  if (!node.matches?.("[data-guarded]")) return;
  node.inert = true;
  setTimeout(() => (node.inert = false), GUARD_MS);
}

async function refreshRegions() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.redirected) return location.assign(response.url); // the session has ended
  if (!response.ok) throw new Error(`The server responds with status ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    // Rows must not move during a click, or while the operator is choosing among them.
    const isInUse = region.querySelector("a:active, button:active, input:active, [name=selected]:checked");
    const source = page.getElementById(region.id);
    if (source && !isInUse) patchNode(region, source);
  }
}

async function updatePage() {
  try {
    await refreshRegions();
    lastUpdate = new Date();
    staleBanner.hidden = true;
  } catch (error) {
    const since = lastUpdate.toISOString().slice(0, 19).replace("T", " ");
    const cause = error.name === "Error" ? error.message : "The server does not respond.";
    const text = `This page is not updating: it shows the state of ${since} UTC. ${cause}`;
    if (staleBanner.textContent !== text) staleBanner.textContent = text;
    staleBanner.hidden = false;
  }
}

async function pollUpdates() {
  if (!document.hidden) await updatePage();
  setTimeout(pollUpdates, REFRESH_INTERVAL_MS);
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-select-all]")) return;
  for (const box of target.form.querySelectorAll("[name=selected]")) box.checked = target.checked;
});

if (staleBanner) setTimeout(pollUpdates, REFRESH_INTERVAL_MS);
