// The panel on the right, which describes what is selected.

let described;

function showDetails() {
  const { selected, isOverview, computation, path, centre, coloring } = place;
  const now = [selected, isOverview, computation, path.at(-1), centre, coloring];
  if (now.every((each, at) => each === described?.[at])) return;
  described = now;
  const hadFocus = byId("details").contains(document.activeElement);
  if (selected?.isInstruction) put("details", describeInstruction(selected));
  else if (selected?.details) put("details", html("h2", {}, "Change"), html("pre", { class: "code" }, selected.details));
  else put("details", isOverview ? describeGroup(selected ?? outermost) : describeComputation(computation));
  byId("details").scrollTop = 0;
  if (hadFocus) byId("canvas").focus();
}

function describeInstruction(each) {
  const around = () => show(each.computation, { centre: each, selected: each });
  const notes = colorings.filter(isInColoredCall).map(({ name, notes }) => passage(nameOf(name), strings[notes[each.id]]));
  const text = each.text.length > 1500 ? `${each.text.slice(0, 1500)}…` : each.text;
  return [
    html("h2", {}, each.name),
    present([scopeOf(each, place.path), lineOf(each, place.path)]).map((said) => html("p", {}, said)),
    html("pre", { class: "code" }, text),
    notes,
    section("Operands", each.operands, (operand, at) => link(operand, `${at}  `)),
    section("Runs after", each.control, (other) => link(other)),
    section("Users", each.after.filter((user) => user.operands.includes(each)), (user) => link(user)),
    section("Open", each.calls, ({ role, called }) => row(called.name, role, () => enter(each, called))),
    passage("Source", each.stack),
    passage("Op name", each.opName),
    section("Show", present([
      each !== place.centre && row("its neighbourhood", "", around),
      each.group && !place.isOverview && row("its layer", "", () => showOverview(each)),
    ]), (made) => made),
  ];
}

function describeGroup(group) {
  const share = (each) => shareOf(each, place.coloring);
  const toRow = (each) => (each.isGroup ? row(each.name, share(each)[1], () => goTo(each)) : link(each));
  const { children = [], edges = [], minorEdges = [] } = group.group ?? {};
  const linked = (near, far) => [...edges, ...minorEdges].filter((e) => children[e[near]] === group).map((e) => children[e[far]]);
  const inner = group.children.filter((each) => each.isGroup).sort((a, b) => share(b)[0] - share(a)[0]);
  const members = new Set(membersOf(group));
  const { title, findings } = listedColoring();
  return [
    html("h2", {}, group.name),
    group.key !== group.name && group.key && html("p", {}, group.key),
    html("p", {}, group.size),
    group.times > 1 && html("p", {}, `${group.times} layers of one form`),
    group === outermost && html("p", {}, "Click a layer for its details, and its + to open it. Drag to pan, and scroll to zoom."),
    passage("Cost", group.cost),
    passage("Time", group.shares.time && `${group.shares.time[1]} of a run`),
    passage("Result", group.shape),
    section("Parts", inner, toRow, 12),
    group !== outermost && section(title, findings.filter((each) => members.has(each.instruction)), findingRow, 3),
    section("Reads", linked(1, 0), toRow, 8),
    section("Read by", linked(0, 1), toRow, 8),
    group === outermost && describeKeys(),
  ];
}

function describeComputation(computation) {
  const parameters = computation.members.filter((each) => each.what.startsWith("parameter "));
  parameters.sort((a, b) => a.what.localeCompare(b.what, "en", { numeric: true }));
  return [
    html("h2", {}, computation.name),
    html("p", {}, count(computation.size, "instruction")),
    html("p", {}, "Click an instruction for its details, and its + to go inside. Drag to pan, and scroll to zoom."),
    section("Called by", computation.callers, (each) => link(each)),
    section("Root", computation.size ? [computation.root] : [], (each) => link(each)),
    section("Parameters", parameters, (each) => link(each), 12),
    describeKeys(),
  ];
}

function describeKeys() {
  const keys = [
    ["↑ ↓", "operand, user"], ["⇧← ⇧→", "the one beside it"], ["0–9", "that operand"],
    ["→ ←", "in, out"], ["/", "search"], ["f", "fit"],
  ];
  return [html("h3", {}, "Keys"), html("dl", {}, keys.map(([key, use]) => [html("dt", {}, key), html("dd", {}, use)]))];
}
