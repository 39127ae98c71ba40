// Folding and resizing the side panels.

const narrow = matchMedia("(max-width: 760px)");

const isFolded = (panel) => document.body.classList.contains(`no-${panel}`);

// On a narrow screen the two take turns below the drawing, which therefore stays where it is.
function setFolded(panel, folds) {
  document.body.classList.toggle(`no-${panel}`, folds);
  byId(`fold-${panel}`).setAttribute("aria-pressed", !folds);
  if (narrow.matches && !folds) setFolded(panel === "left" ? "details" : "left", true);
}

// A panel that the reader has folded stays so.
function makeRoomForDetails() {
  if (narrow.matches && !isFolded("left")) setFolded("details", false);
}

function setUpPanel(panel, widthAt) {
  const fold = () => setFolded(panel, narrow.matches && panel === "left");
  fold();
  narrow.addEventListener("change", fold);
  byId(`fold-${panel}`).addEventListener("click", () => setFolded(panel, !isFolded(panel)));
  const grip = byId(`grip-${panel}`);
  grip.addEventListener("pointerdown", (event) => { event.preventDefault(); grip.setPointerCapture(event.pointerId); });
  grip.addEventListener("pointermove", (event) => {
    if (!grip.hasPointerCapture(event.pointerId)) return;
    document.body.style.setProperty(`--${panel}`, `clamp(150px, ${widthAt(event.clientX)}px, 42vw)`);
  });
}
