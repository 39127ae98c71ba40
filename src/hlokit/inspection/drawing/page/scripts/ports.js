// The ports of an open group, which stand for the boxes outside it that its children are joined to.

const MOST_PORTS = 4;

// Its children between their ports, with the edges among them all as pairs of positions.
function withPorts(group) {
  const inlets = portsOf(group, "entries", "from", 0), outlets = portsOf(group, "exits", "to", group.children.length - 1);
  const first = inlets.length, last = first + group.children.length;
  return {
    boxes: [...inlets, ...group.children, ...outlets],
    edges: [
      ...inlets.flatMap((port, at) => port.near.map((child) => [at, first + child])),
      ...group.edges.map(([from, to]) => [first + from, first + to]),
      ...outlets.flatMap((port, at) => port.near.map((child) => [first + child, last + at])),
    ],
  };
}

// Layers share a port, so that a skip connection shows as a fork. An instruction has its own.
function portsOf(group, side, word, end) {
  const crossings = group[side].filter((each) => each.isDrawn);
  // The arrow to or from the group itself says this much.
  if (group.hasLayers && crossings.length === 1 && crossings[0].child === end) return [];
  const most = group.times > MANY_REPEATS || (side === "exits" && !group.hasLayers) ? 1 : MOST_PORTS;
  return [...Map.groupBy(crossings, ({ child }) => group.hasLayers || child).values()].flatMap((bundle) => {
    const byBox = [...Map.groupBy(bundle, ({ far }) => far).values()];
    const kept = byBox.length > most ? [...byBox.slice(0, most - 1), byBox.slice(most - 1).flat()] : byBox;
    return kept.map((joined) => {
      const far = unique(joined.map((each) => each.far));
      const name = `${word} ${shortened(far[0].name, 26)}${far.length > 1 ? ` and ${far.length - 1} more` : ""}`;
      return { isPort: true, name, far, near: unique(joined.map(({ child }) => child)) };
    });
  });
}

const portSize = ({ name }) => ({ width: Math.ceil(textWidth(name, "10.5px")) + 16, height: 16, isPort: true });

function portElement({ name, far }, { x, y, width, height }) {
  return svg(
    "g", { class: "port", transform: `translate(${x} ${y})`, "data-name": name, click: () => camera.dragged || goTo(far[0]) },
    svg("title", {}, far.map((each) => each.key ?? each.name).join("\n")),
    svg("rect", { width, height, rx: 8 }),
    label("", width / 2, 11.5, name),
  );
}

// The boxes that a group reads, or that read it, whether they are beside it or further out.
function linkedTo(group, side, withMinor) {
  const { children = [], edges = [], minorEdges = [], entries = [], exits = [] } = group.group ?? {};
  const [far, near, crossings] = side === "before" ? [0, 1, entries] : [1, 0, exits];
  return unique([
    ...[...edges, ...(withMinor ? minorEdges : [])].filter((edge) => children[edge[near]] === group).map((edge) => children[edge[far]]),
    ...crossings.filter(({ child, isDrawn }) => children[child] === group && (isDrawn || withMinor)).map((each) => each.far),
  ]);
}
