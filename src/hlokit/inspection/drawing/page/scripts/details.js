// The panel on the right, which describes what is selected.

let described;

function showDetails() {
  const { selected, isOverview, computation, path, centre, coloring } = place;
  const now = [selected, isOverview, computation, path.map(({ id }) => id).join(), centre, coloring];
  if (now.every((each, at) => each === described?.[at])) return;
  described = now;
  const hadFocus = byId("details").contains(document.activeElement);
  if (selected?.isInstruction) put("details", describeInstruction(selected));
  else if (selected?.details) put("details", describeFinding(selected));
  else put("details", isOverview ? describeGroup(selected ?? outermost) : describeComputation(computation));
  byId("details").scrollTop = 0;
  if (hadFocus) byId("canvas").focus();
}

function describeFinding({ rule, where, details }) {
  return [html("h2", {}, rule || place.coloring.title), where && html("p", {}, where), html("pre", { class: "code" }, details)];
}

// What a report says of it comes first, since a narrow screen has room for little else.
function describeInstruction(each) {
  const { path } = place;
  const around = () => show(each.computation, { centre: each, selected: each });
  const notes = (singlesOut) => colorings.filter((coloring) => coloring.singlesOut === singlesOut)
    .map((coloring) => passage(nameOf(coloring.name), markOf(coloring, each, path).note));
  const callerRow = (caller, inwards) => {
    const outer = path.slice(0, path.length - 1 - inwards);
    return row(caller.name, "", () => goTo(caller, outer), { below: present([scopeOf(caller, outer), lineOf(caller, outer)]).join("  ") });
  };
  const text = each.text.length > 1500 ? `${each.text.slice(0, 1500)}…` : each.text;
  return [
    html("h2", {}, each.name),
    present([scopeOf(each, path), lineOf(each, path)]).map((said) => html("p", {}, said)),
    notes(true),
    html("pre", { class: "code" }, text),
    notes(false),
    section("Operands", each.operands, (operand, at) => link(operand, `${at}  `)),
    section("Runs after", each.control, (other) => link(other)),
    section("Users", each.after.filter((user) => user.operands.includes(each)), (user) => link(user)),
    section("Open", each.calls, ({ role, called }) => row(called.name, role, () => enter(each, called))),
    section("Called from", path.toReversed(), callerRow, 8),
    passage("Source", stackOf(each, path)),
    passage("Op name", each.opName),
    section("Show", present([
      each !== place.centre && row("its neighbourhood", "", around),
      isInLayers(each) && !place.isOverview && row("its layer", "", () => showOverview(each)),
    ]), (made) => made),
  ];
}

function describeGroup(group) {
  const toRow = (each) => (each.isGroup ? row(each.name, measureOf(each).text, () => goTo(each)) : link(each));
  const inner = group.children.filter((each) => each.isGroup).sort((a, b) => measureOf(b).size - measureOf(a).size);
  const members = new Set(membersOf(group));
  const isInside = ({ instruction, callers }) => [...callers, instruction].some((each) => members.has(each));
  const { title, findings } = listedColoring();
  return [
    html("h2", {}, group.name),
    group.key !== group.name && group.key && html("p", {}, group.key),
    html("p", {}, group.size),
    group.times > 1 && html("p", {}, `${group.times} layers of one form`),
    group === outermost && html("p", {}, "Click a layer for its details, and its + to open it. Drag to pan, and scroll to zoom."),
    passage("Cost", group.cost),
    passage("Time", group.measures.time && `${group.measures.time[1]} of a run`),
    passage("Error that it adds", group.measures.precision?.[1]),
    passage("Result", group.shape),
    section("Parts", inner, toRow, 12),
    group !== outermost && section(title, findings.filter(isInside), findingRow, 3),
    section("Reads", linkedTo(group, "before", true), toRow, 8),
    section("Read by", linkedTo(group, "after", true), toRow, 8),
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
    ["→ ←", "in, out"], ["/", "search"], ["Enter", "next match"], ["f", "fit"],
  ];
  return [html("h3", {}, "Keys"), html("dl", {}, keys.map(([key, use]) => [html("dt", {}, key), html("dd", {}, use)]))];
}
