// The module, as objects that refer to each other. contents.py writes what is read here.

const data = JSON.parse(byId("data").textContent);
const { strings, colorings } = data;

const instructions = data.instructions.map((row, id) => {
  const [name, what, shape, text, operands, control, calls, opName] = row;
  return {
    id, name, text, operands, control, calls, after: [], isInstruction: true,
    what: strings[what], shape: strings[shape], opName: strings[opName],
  };
});
const computations = data.computations.map(([name, size, root, isTrivial, isShared]) => (
  { name, size, isTrivial, isShared, root: instructions[root], callers: [], visits: [] }
));
const [entry] = computations;
// A computation that several callers share has a visit for each, with that caller's scopes and lines.
const visits = data.visits.map(([id, inner, scopes, lines, stacks]) => ({ computation: computations[id], inner, scopes, lines, stacks }));
const paths = data.paths.map((ids) => ids.map((id) => instructions[id]));
const groups = data.overview?.groups ?? [];
const [outermost] = groups;

function connectInstructions() {
  let first = 0;
  for (const computation of computations) {
    computation.members = instructions.slice(first, (first += computation.size));
    computation.members.forEach((each, at) => Object.assign(each, { computation, at }));
  }
  for (const visit of visits) {
    visit.computation.visits.push(visit);
    for (const [caller, inner] of visit.inner) visits[inner].way ??= { outer: visit, caller: instructions[caller] };
  }
  for (const each of instructions) {
    each.operands = each.operands.map((id) => instructions[id]);
    each.control = each.control.map((id) => instructions[id]);
    each.before = [...new Set([...each.operands, ...each.control])];
    each.calls = each.calls.map(([role, id]) => ({ role, called: computations[id] }));
    for (const earlier of each.before) earlier.after.push(each);
    for (const { called } of each.calls) called.callers.push(each);
  }
  for (const coloring of colorings) {
    coloring.ways = new Map(coloring.ways.map(([id, path, ...mark]) => [wayKey(instructions[id], paths[path]), mark]));
    for (const finding of coloring.findings) Object.assign(finding, placeAt(finding.place ?? []));
  }
}

const placeAt = ([id, path]) => ({ instruction: instructions[id], callers: paths[path] ?? [] });
const wayKey = (each, callers) => [...callers, each].map(({ id }) => id).join();

// What a run or a diff found in a shared computation holds only for the callers that it names.
function markOf(coloring, each, callers) {
  const [shade, note] = coloring.singlesOut && each.computation.isShared
    ? coloring.ways.get(wayKey(each, callers)) ?? [-1]
    : [coloring.shades[each.id], coloring.notes[each.id]];
  return { shade, note: strings[note] };
}

// A group's `key` names it in an address. Scopes come first, so that a scope's key is its path.
function connectGroups() {
  const boxAt = (id) => (id < 0 ? groups[~id] : instructions[id]);
  const crossing = ([far, child, isDrawn]) => ({ far: boxAt(far), child, isDrawn });
  for (const group of groups) {
    const children = group.children.map(boxAt), hasLayers = children.some(({ kind }) => kind && kind !== "rest");
    Object.assign(group, { isGroup: true, children, hasLayers, entries: group.entries.map(crossing), exits: group.exits.map(crossing) });
    for (const child of children) child.group = group;
  }
  for (const [id, other] of data.overview?.standIns ?? []) instructions[id].standIn = instructions[other];
  const taken = new Set();
  for (const group of groups.slice(1).sort((a, b) => (b.kind === "scope") - (a.kind === "scope"))) {
    const outer = groupsAround(group).slice(1).filter((each) => each.kind !== "repeat");
    const path = [...outer, group].map((each) => each.name).join("/");
    group.key = path;
    for (let number = 2; taken.has(group.key); number++) group.key = `${path} (${number})`;
    taken.add(group.key);
  }
}

// A tuple or a loop has no box among the layers, and is shown by one that makes its value.
const isInLayers = (box) => Boolean(box?.group || box?.standIn);
const layerOf = (each) => groupsAround(each).findLast((group) => group.kind === "scope" && group.group);

// The outermost first.
function groupsAround(box) {
  const found = [];
  for (let at = (box.standIn ?? box).group; at; at = at.group) found.unshift(at);
  return found;
}

function pathOf(visit) {
  const callers = [];
  for (let at = visit; at.way; at = at.way.outer) callers.unshift(at.way.caller);
  return callers;
}

// The visit that these callers lead to, or else all that there are.
function visitsOf(computation, callers = []) {
  if (computation.visits.length < 2) return computation.visits;
  let found = visits.slice(0, 1);
  for (const { id } of callers) {
    found = found.flatMap(({ inner }) => inner.filter(([caller]) => caller === id).map(([, visit]) => visits[visit]));
  }
  found = found.filter((each) => each.computation === computation);
  return found.length ? found : computation.visits;
}

const saidOf = (key, each, callers) => (
  present(unique(visitsOf(each.computation, callers).map((visit) => strings[visit[key][each.at]]))).join(", ")
);
const scopeOf = (each, callers) => saidOf("scopes", each, callers);
const lineOf = (each, callers) => saidOf("lines", each, callers);
const stackOf = (each, callers) => saidOf("stacks", each, callers);
const membersOf = (box) => (box.isGroup ? (box.members ??= box.children.flatMap(membersOf)) : [box]);
const callsInto = (caller, computation) => caller.calls.some(({ called }) => called === computation);
const coloringNamed = (name) => colorings.find((each) => each.name === name);
