// The server draws everything. This fetches the page again, and changes only what differs.
const period = 2000, staleAfter = 6000, patience = 10000;
const form = document.querySelector("form"), pause = document.getElementById("pause"), notice = document.getElementById("notice");
let paused = false, trouble = "", updatedAt = Date.now(), timer, request;
// While the pointer is down, an update waits: a link that moved now would lose its click.
let pointerUp = Promise.resolve();
// shown is the address of what is on the page. During a navigation nothing is held for the reader.
let shown = location.href, navigating = false;

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = request = new AbortController(), fetchedAt = Date.now();
  let fresh, failure = "";
  try {
    const response = await fetch(location.href, {signal: AbortSignal.any([mine.signal, AbortSignal.timeout(patience)])});
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!fresh.getElementById("when")) {
      failure = `The server answered with status ${response.status}.`;
    } else if (fresh.getElementById("error") && !document.getElementById("error")) {
      failure = fresh.querySelector("#error h2").textContent;
    }
  } catch {
    failure = "The program cannot be reached.";
  }
  if (!failure) await pointerUp;
  if (mine.signal.aborted) return;
  trouble = failure;
  if (!trouble) {
    show(fresh);
    updatedAt = fetchedAt;
  }
  showAge();
  timer = setTimeout(tick, period);
}

function tick() {
  if (!paused && !document.hidden) refresh();
}

// showAge goes by the clock, so it covers every cause: a program that hangs, a hidden tab, a laptop that slept.
function showAge() {
  const stale = !!trouble || !paused && Date.now() - updatedAt > staleAfter;
  const cause = trouble || (paused ? "Paused." : stale ? "Updates have stopped." : "");
  const time = document.querySelector("#when time")?.textContent;
  const text = cause && time ? `${cause} This is how things stood at ${time}.` : cause;
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
  document.body.classList.toggle("stale", stale);
  document.body.classList.toggle("paused", paused);
}

function show(fresh) {
  navigating = shown !== location.href;
  shown = location.href;
  for (const part of ["#when", "main"]) patch(document.querySelector(part), fresh.querySelector(part));
  if (navigating && history.state) scrollTo(0, history.state.scrollY);
}

function isSelected(node) {
  const selection = getSelection();
  return !navigating && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function isInUse(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

// patch makes an element like its fresh copy. What the reader is using is never moved, removed or
// rewritten. If that leaves it out of date, it is marked data-held, which looks stale.
function patch(element, fresh) {
  for (const {name} of [...element.attributes]) if (!fresh.hasAttribute(name)) element.removeAttribute(name);
  for (const {name, value} of fresh.attributes) if (element.getAttribute(name) !== value) element.setAttribute(name, value);

  const old = Map.groupBy(element.childNodes, keyOf), wanted = [];
  for (const copy of [...fresh.childNodes]) {
    const node = old.get(keyOf(copy))?.shift();
    wanted.push(node ?? copy);
    if (node instanceof Element) patch(node, copy);
    else if (node && node.data !== copy.data) isSelected(node) ? hold(node) : node.data = copy.data;
  }
  for (const node of [...old.values()].flat()) !navigating && isInUse(node) ? hold(node) : node.remove();
  arrange(element, wanted);
}

function keyOf(node) {
  return node instanceof Element ? `${node.nodeName} ${node.id} ${node.dataset.key}` : node.nodeName;
}

function hold(node) {
  if (node.textContent.trim()) (node instanceof Element ? node : node.parentElement).dataset.held = "";
}

// arrange puts the wanted nodes in order. To move a node ends its focus, selection and scrolling,
// so those that are in use stay, and the others move around them.
function arrange(parent, wanted) {
  const isWanted = new Set(wanted);
  let next = parent.firstChild;
  for (const node of wanted) {
    while (next && !isWanted.has(next)) next = next.nextSibling;
    if (node === next || node.parentNode === parent && isInUse(node)) next = node.nextSibling;
    else parent.insertBefore(node, next);
    isWanted.delete(node);
  }
}

// go shows another view with no reload, which would end a pause. Back returns to where the reader was.
function go(url, state, replace) {
  if (!replace) history.replaceState({scrollY}, "");
  history[replace ? "replaceState" : "pushState"](state, "", url);
}

function followAddress() {
  form.elements.q.value = new URLSearchParams(location.search).get("q") ?? "";
  refresh();
}

function search(event) {
  event.preventDefault();
  const url = new URL(location);
  url.searchParams.delete("peer");
  url.searchParams.set("q", form.elements.q.value);
  go(url, {scrollY: 0, typing: true}, history.state?.typing);
  request?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
}

document.addEventListener("click", event => {
  const link = event.target.closest("a:not([type])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const staysInPlace = link.matches("th a, .more");
  go(link.href, {scrollY: staysInPlace ? scrollY : 0}, link.href === location.href);
  followAddress();
});
document.addEventListener("pointerdown", () => {
  const pressed = new AbortController();
  pointerUp = new Promise(resolve => {
    for (const end of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
      // The click follows pointerup at once, and the timer lets it go first.
      addEventListener(end, () => { pressed.abort(); setTimeout(resolve); }, {signal: pressed.signal});
    }
  });
});
document.addEventListener("visibilitychange", () => { showAge(); tick(); });
addEventListener("popstate", followAddress);
form.addEventListener("input", search);
form.addEventListener("submit", search);
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  if (paused && shown === location.href) request?.abort();
  showAge();
  tick();
});
pause.hidden = false;
setInterval(showAge, 500);
timer = setTimeout(tick, period);
