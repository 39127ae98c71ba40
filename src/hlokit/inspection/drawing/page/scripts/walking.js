// The keys. A step along an edge is remembered, so that the opposite key goes back.

const OPPOSITE = { before: "after", after: "before" };
const lastTaken = { before: new Map(), after: new Map() };
let lastStep = null;

// Among the layers, a loop or a call is written out, so its parameter and its root lead on.
function neighbours(box, side) {
  if (box.isGroup) return linkedTo(box, side, false);
  const caller = place.isOverview && box.computation.callers[0];
  if (!caller || box[side].length) return box[side];
  if (side === "after") return box === box.computation.root ? [caller] : [];
  const number = /^parameter (\d+)/.exec(box.what)?.[1];
  if (number === undefined) return [];
  return caller.what === "call" ? caller.operands.slice(+number, +number + 1) : caller.operands;
}

function step(from, side, to) {
  if (!to) return;
  lastTaken[side].set(from, to);
  lastTaken[OPPOSITE[side]].set(to, from);
  lastStep = { from, side, to };
  goTo(to);
}

function walk(box, side) {
  const near = neighbours(box, side), last = lastTaken[side].get(box);
  if (!near.length) put("said", side === "before" ? `${box.name} ${box.isGroup ? "reads no other layer" : "has no operands"}.` : `Nothing here reads ${box.name}.`);
  step(box, side, near.includes(last) ? last : near[0]);
}

// To another operand of the user that the reader came from, or another user of the operand.
function sidestep(box, by) {
  const { from, side } = lastStep?.to === box ? lastStep : { from: neighbours(box, "after")[0], side: "before" };
  const row = from ? neighbours(from, side) : [];
  step(from, side, row.at((row.indexOf(box) + by) % row.length));
}

function inwards(box) {
  if (box.isGroup) goTo(box.children[0]);
  else if (box.calls.length) enter(box);
}

function outwards() {
  const { isOverview, selected, path } = place;
  if (!isOverview) return path.length ? leave() : select(null);
  const open = [selected, (selected?.standIn ?? selected)?.group].find((each) => place.opened.has(each));
  return open ? toggle(open) : select(null);
}

// With nothing selected, a key selects something to start from.
const onSelected = (act) => () => {
  if (place.selected?.isInstruction || place.selected?.isGroup) act(place.selected);
  else if (drawing.frames.size) goTo(place.centre ?? [...drawing.frames.keys()].find((each) => !each.isPort));
};

const KEYS = {
  "/": () => { setFolded("left", false); byId("search").select(); },
  "+": () => camera.zoom(1.3),
  "=": () => camera.zoom(1.3),
  "-": () => camera.zoom(1 / 1.3),
  f: () => camera.fit(drawing),
  Escape: () => (search.matches ? endSearch() : outwards()),
  Enter: () => nextMatch(1),
  ShiftEnter: () => nextMatch(-1),
  ArrowLeft: () => (place.isOverview || place.path.length) && outwards(),
  ArrowRight: onSelected(inwards),
  ArrowUp: onSelected((box) => walk(box, "before")),
  ArrowDown: onSelected((box) => walk(box, "after")),
  ShiftArrowLeft: onSelected((box) => sidestep(box, -1)),
  ShiftArrowRight: onSelected((box) => sidestep(box, 1)),
  ...Object.fromEntries([...Array(10).keys()].map((at) => [at, onSelected((box) => step(box, "before", box.operands?.[at]))])),
};

function press(event) {
  const key = event.shiftKey && /^(Arrow|Enter)/.test(event.key) ? `Shift${event.key}` : event.key;
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, key)) return;
  if (event.target.matches(event.key === "Enter" ? "input, button, summary" : "input")) return;
  event.preventDefault();
  KEYS[key]();
}
