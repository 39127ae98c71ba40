// The module, as objects that refer to each other. contents.py writes what is read here.

const data = JSON.parse(byId("data").textContent);
const { strings, colorings } = data;

const instructions = data.instructions.map((row, id) => {
  const [name, what, shape, text, operands, control, calls, opName, stack] = row;
  return {
    id, name, text, operands, control, calls, after: [], isInstruction: true,
    what: strings[what], shape: strings[shape],
    opName: strings[opName], stack: strings[stack],
  };
});
const computations = data.computations.map(([name, size, root, isTrivial]) => (
  { name, size, isTrivial, root: instructions[root], callers: [], visits: [] }
));
const [entry] = computations;
// A computation that several callers share has a visit for each, with that caller's scopes and lines.
const visits = data.visits.map(([id, inner, scopes, lines]) => ({ computation: computations[id], inner, scopes, lines }));
const groups = data.overview?.groups ?? [];
const [outermost] = groups;

function connectInstructions() {
  let first = 0;
  for (const computation of computations) {
    computation.members = instructions.slice(first, (first += computation.size));
    computation.members.forEach((each, at) => Object.assign(each, { computation, at }));
  }
  for (const visit of visits) visit.computation.visits.push(visit);
  for (const each of instructions) {
    each.operands = each.operands.map((id) => instructions[id]);
    each.control = each.control.map((id) => instructions[id]);
    each.before = [...new Set([...each.operands, ...each.control])];
    each.calls = each.calls.map(([role, id]) => ({ role, called: computations[id] }));
    for (const earlier of each.before) earlier.after.push(each);
    for (const { called } of each.calls) called.callers.push(each);
  }
  for (const finding of colorings.flatMap((each) => each.findings)) {
    finding.instruction = instructions[finding.instruction];
    finding.callers = finding.callers.map((id) => instructions[id]);
  }
}

// A group's `key` names it in an address. Scopes come first, so that a scope's key is its path.
function connectGroups() {
  for (const group of groups) {
    group.isGroup = true;
    group.children = group.children.map((id) => (id < 0 ? groups[~id] : instructions[id]));
    for (const child of group.children) child.group = group;
  }
  const taken = new Set();
  for (const group of groups.slice(1).sort((a, b) => (b.kind === "scope") - (a.kind === "scope"))) {
    const outer = groupsAround(group).slice(1).filter((each) => each.kind !== "repeat");
    const path = [...outer, group].map((each) => each.name).join("/");
    group.key = path;
    for (let number = 2; taken.has(group.key); number++) group.key = `${path} (${number})`;
    taken.add(group.key);
  }
}

// The outermost first.
function groupsAround(box) {
  const found = [];
  for (let at = box.group; at; at = at.group) found.unshift(at);
  return found;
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
  present([...new Set(visitsOf(each.computation, callers).map((visit) => strings[visit[key][each.at]]))]).join(", ")
);
const scopeOf = (each, callers) => saidOf("scopes", each, callers);
const lineOf = (each, callers) => saidOf("lines", each, callers);
const membersOf = (box) => (box.isGroup ? (box.members ??= box.children.flatMap(membersOf)) : [box]);
const callsInto = (caller, computation) => caller.calls.some(({ called }) => called === computation);
const coloringNamed = (name) => colorings.find((each) => each.name === name);
