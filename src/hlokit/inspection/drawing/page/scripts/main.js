// Wires the page up, and goes to the place in its address.

connectInstructions();
connectGroups();
setUpPanel("left", (x) => x);
setUpPanel("details", (x) => innerWidth - x);

const LISTENERS = {
  search: { input: find, keydown: pressInSearch },
  plot: { pointerdown: pointAtPlot, pointermove: pointAtPlot, keydown: pressInPlot },
  copy: { click: copyAddress },
  fit: { click: KEYS.f },
  "zoom-in": { click: KEYS["+"] },
  "zoom-out": { click: KEYS["-"] },
  "show-memory": { click: () => go({ column: place.column === null ? peakColumn(place.memory) : null }) },
  canvas: { click: (event) => event.target === event.currentTarget && !camera.dragged && select(null) },
};
for (const [id, listeners] of Object.entries(LISTENERS)) fill(byId(id), listeners, []);
byId("show-memory").hidden = !place.memory;
addEventListener("keydown", press);
addEventListener("popstate", restore);
new ResizeObserver(() => camera.adjust()).observe(byId("canvas"));
restore();
