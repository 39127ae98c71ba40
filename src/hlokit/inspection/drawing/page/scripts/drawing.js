// Draws a plan, colours it, and marks what is selected and what was found.

let drawing = { width: 0, height: 0, frames: new Map(), edges: [], elements: new Map() };

function planPlace() {
  if (place.isOverview) return planOverview(place.opened);
  return planInstructions(place.centre ? neighbourhood(place.centre, place.radius) : place.computation.members);
}

function draw(plan) {
  drawing = { ...plan, elements: new Map() };
  for (const [box, frame] of plan.frames) drawing.elements.set(box, (box.isPort ? portElement : boxElement)(box, frame));
  const routed = plan.edges.filter((each) => each.route);
  for (const edge of routed) edge.element = edgeElement(edge, edge.route);
  const layer = (isOpen) => [...drawing.elements].filter(([box]) => !plan.frames.get(box).isOpen === !isOpen);
  const { name, singlesOut } = place.coloring;
  byId("scene").setAttribute("class", singlesOut ? "by-mark" : name === "kind" ? "" : "by-share");
  put("frames", layer(true).map(([, element]) => element));
  put("edges", routed.map((each) => each.element));
  put("boxes", layer(false).map(([, element]) => element));
  byId("legend").style.visibility = byId("boxes").querySelector(".colored") ? "" : "hidden";
}

function edgeElement({ from, to, x, y }, d) {
  const isControl = to.control?.includes(from) && !to.operands.includes(from);
  const ends = { "data-from": from.name, "data-to": to.name };
  return svg("path", { class: classes({ edge: true, control: isControl }), d, transform: `translate(${x} ${y})`, ...ends });
}

function boxElement(box, frame) {
  const kind = box.isGroup
    ? { group: true, [box.kind]: true, open: frame.isOpen }
    : { node: true, slim: frame.slim, root: !place.isOverview && box === box.computation.root };
  const color = colorOf(box);
  const element = svg(
    "g",
    {
      class: classes({ ...kind, colored: color }),
      transform: `translate(${frame.x} ${frame.y})`,
      style: color ? `--color: ${color}` : null,
      "data-name": box.name,
      click: () => camera.dragged || select(box),
      dblclick: () => (box.isGroup ? toggle(box) : box.calls.length ? enter(box) : place.centre && goTo(box)),
    },
    box.isGroup ? groupBox(box, frame, () => toggle(box)) : instructionBox(box, frame, () => enter(box)),
  );
  if (!place.centre) return element;
  const beyond = (others, y) => {
    const missing = others.filter((other) => !drawing.frames.has(other)).length;
    return missing && label("more", 2, y, `+${missing}`);
  };
  return fill(element, {}, [beyond(box.before, -4), beyond(box.after, frame.height + 12)]);
}

function colorOf(box) {
  if (box.isGroup) return drawing.frames.get(box).isOpen ? null : measureOf(box).color;
  return place.coloring.legend[markOf(place.coloring, box, place.path).shade]?.[1];
}

// The box itself, or the closed group that holds it.
const shownAs = (box) => (box && place.isOverview ? [box.standIn ?? box, ...groupsAround(box).reverse()] : [box])
  .find((each) => drawing.frames.has(each));

function markSelection() {
  const shown = shownAs(place.selected);
  for (const [box, element] of drawing.elements) {
    element.classList.toggle("selected", box === place.selected);
    element.classList.toggle("holder", box === shown && box !== place.selected);
  }
  const touches = ({ from, to }) => from === place.selected || to === place.selected;
  for (const edge of drawing.edges) edge.element?.classList.toggle("selected", touches(edge));
  put("minor-edges", drawing.edges.filter((edge) => !edge.route && touches(edge)).map(({ from, to }) => (
    edgeElement({ from, to, x: 0, y: 0 }, curve(drawing.frames.get(from), drawing.frames.get(to)))
  )));
}

// One that goes up, as a gradient does, passes beside its boxes and not through them.
function curve(a, b) {
  if (b.y + b.height <= a.y) {
    const [x0, y0, x1, y1] = [a.x + a.width, a.y + a.height / 3, b.x + b.width, b.y + (2 * b.height) / 3];
    const beside = Math.max(x0, x1) + 16;
    return `M${x0} ${y0}C${beside} ${y0} ${beside} ${y1} ${x1} ${y1}`;
  }
  const [x0, y0, x1, y1] = [a.x + a.width / 2, a.y + a.height, b.x + b.width / 2, b.y];
  return `M${x0} ${y0}C${x0} ${y0 + 40} ${x1} ${y1 - 40} ${x1} ${y1}`;
}

function markMatches() {
  const found = new Set(search.matches?.map(({ box }) => shownAs(box)));
  for (const [box, element] of drawing.elements) element.classList.toggle("match", found.has(box));
}
