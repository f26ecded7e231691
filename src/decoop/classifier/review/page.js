// What the page shows and does. Names and paths come from users, so they enter it only as text and never as markup.

const MATCHES = 30;
const UNUSED_SHOWN = 200;
const DOUBLE_CLICK = 350; // milliseconds

const one = (selector) => document.querySelector(selector);
const typed = one("#typed");
const zoom = one("#zoom");
const examples = new Map(data.examples);

let position = 0; // past the last image is the closing screen
let undoable = []; // the answers since the last move by hand, each as [position, the label before]
let choices = []; // those on the screen, each as { label, key, percent }
let highlighted = -1; // the one that Enter takes
let clickedAt = -Infinity;
const drafts = new Map(); // position -> text that has been typed and not confirmed

// As `tidy` and `name_key` in names.py, so that a typed name finds the class that it means.
const tidy = (name) => name.normalize("NFC").replace(/[\u200b\u2060\ufeff]/g, "").replace(/\s+/g, " ").trim();
const nameKey = (name) =>
  tidy(name.replace(/[\uff01-\uff5e]/g, (wide) => wide.normalize("NFKC")).replaceAll("_", " ")).toUpperCase().toLowerCase();
const withoutAccents = (key) => key.normalize("NFD").replace(/[\u0300-\u036f]/g, "");
const searchable = (label) => ({ label, exact: nameKey(label), plain: withoutAccents(nameKey(label)) });
const listed = [...labels, none].map(searchable);
const given = () => new Set(toDownload().map(([, answer]) => answer.label).filter(Boolean));
const isNew = (label) => label !== none && !known.has(label);

function offerBest(image) {
  choices = image.choices.map(([label, share], rank) => ({ label, key: `${rank + 1}`, percent: `${Math.round(100 * share)}%` }));
  choices.push({ label: none, key: "0" });
  const preferred = labelOf(image) || image.predicted;
  if (!choices.some(({ label }) => label === preferred)) choices.unshift({ label: preferred });
  highlighted = choices.findIndex(({ label }) => label === preferred);
}

function offerMatches(text) {
  const wanted = searchable(text);
  const words = wanted.plain.split(" ");
  const rank = ({ exact, plain }) => [exact === wanted.exact, plain === wanted.plain, plain.startsWith(wanted.plain), true].indexOf(true);
  const matches = [...listed, ...[...given()].filter(isNew).map(searchable)]
    .filter(({ plain }) => words.every((word) => plain.includes(word)))
    .sort((first, second) => rank(first) - rank(second));
  choices = matches.slice(0, MATCHES).map(({ label }) => ({ label }));
  if (matches[0]?.exact !== wanted.exact) choices.push({ label: tidy(text) });
  highlighted = matches.length < 2 || rank(matches[0]) < 2 ? 0 : -1; // Enter does not guess among several
}

// Another image that shows the label: one that the person has given it, or else the model's surest.
function exampleOf(label) {
  const other = images.find((image, index) => index !== position && labelOf(image) === label);
  const example = examples.get(label);
  if (other && !example?.isGiven) return { picture: other.picture, isGiven: true };
  const isContradicted = example && ![label, ""].includes(labelOf(example));
  return example?.key === images[position].key || isContradicted ? undefined : example;
}

function choiceRow({ label, key, percent }, index) {
  const row = one("#choice").content.firstElementChild.cloneNode(true);
  const example = label === none ? undefined : exampleOf(label);
  const note = isNew(label) ? "a new class" : example ? `example: ${example.isGiven ? "labelled by you" : "the model's guess"}` : "";
  const texts = { kbd: key, bdi: label, small: note, data: percent };
  for (const [part, text] of Object.entries(texts)) row.querySelector(part).textContent = text ?? "";
  if (example) row.querySelector("img").src = example.picture;
  else row.querySelector("img").remove();
  const button = row.querySelector("button");
  button.classList.toggle("default", index === highlighted);
  button.setAttribute("aria-pressed", label === labelOf(images[position]));
  button.onclick = () => answer(label);
  return row;
}

function showChoices() {
  one("#choices").replaceChildren(...choices.map(choiceRow));
}

function showStatus() {
  const [labelled, unsaved] = [images.filter(labelOf).length, unsavedCount()];
  one("#counts").textContent = `${Math.min(position + 1, images.length)} of ${images.length} · ${labelled} labelled`;
  one("#unsaved").textContent = unsaved ? `${unsaved} not downloaded` : "";
  one("#download").disabled = !toDownload().length;
  one("#previous").disabled = position === 0;
  one("#next").disabled = position === images.length;

  const [draft] = [...drafts].filter(([at]) => at !== position || document.activeElement !== typed);
  const warnings = [];
  if (draft) warnings.push(`“${draft[1]}” is typed for image ${draft[0] + 1}, but is no answer until you choose it.`);
  if (!storageWorks) warnings.push("This browser does not keep your answers. Download them before you close the page.");
  one("#warning").textContent = warnings.join(" ");
  one("#warning").hidden = !warnings.length;

  const received = given();
  const unused = data.unused.filter((label) => !received.has(label));
  one("#unused").hidden = !unused.length;
  one("#unused summary").textContent = `No image has received ${unused.length} of the labels`;
  one("#unused p").textContent = unused.slice(0, UNUSED_SHOWN).join(" · ") + (unused.length > UNUSED_SHOWN ? " …" : "");
  one("#last").hidden = !undoable.length;
  one("#last bdi").textContent = undoable.length ? labelOf(images[undoable.at(-1)[0]]) : "";
}

function show() {
  const image = images[position];
  one("main").hidden = !image;
  one("#end").hidden = Boolean(image);
  choices = [];
  if (image) {
    one("#photo").src = image.picture;
    one("figcaption").textContent = one("figcaption").title = image.name;
    one("main").classList.toggle("is-searching", drafts.has(position));
    if (drafts.has(position)) offerMatches(drafts.get(position));
    else offerBest(image);
  }
  showChoices();
  showStatus();
}

function goTo(wanted) {
  position = Math.max(0, Math.min(wanted, images.length));
  typed.value = drafts.get(position) ?? "";
  typed.blur();
  show();
  one("aside").scrollTop = 0;
}

function move(wanted) {
  undoable = [];
  goTo(wanted);
}

function answer(label) {
  undoable.push([position, labelOf(images[position])]);
  setAnswer(images[position], label);
  drafts.delete(position);
  goTo(position + 1);
}

// The answer that was just given. After a move by hand, it is that of the image on the screen.
function takeBack() {
  const [at, label] = undoable.pop() ?? [position, ""];
  if (images[at] && labelOf(images[at]) !== label) setAnswer(images[at], label);
  goTo(at);
}

function highlight(steps) {
  highlighted = Math.max(0, Math.min(highlighted + steps, choices.length - 1));
  showChoices();
  one(".default")?.scrollIntoView({ block: "nearest" });
}

function dropDraft() {
  drafts.delete(position);
  goTo(position);
}

function actionOf(key, target) {
  const always = {
    Enter: () => (choices[highlighted] ? answer(choices[highlighted].label) : highlight(1)),
    ArrowDown: () => highlight(1),
    ArrowUp: () => highlight(-1),
    Escape: dropDraft,
  };
  if (target === typed) return key === "Enter" && !drafts.has(position) ? undefined : always[key];
  if (key === "Enter" && target.matches("button, summary")) return undefined; // reached with Tab
  const choice = choices.find((choice) => choice.key === key);
  const [back, on] = [() => move(position - 1), () => move(position + 1)];
  const moves = { ArrowLeft: back, PageUp: back, ArrowRight: on, PageDown: on, Home: () => move(0), End: () => move(images.length - 1) };
  const others = { ...always, ...moves, Backspace: takeBack, Delete: takeBack, "/": () => typed.focus() };
  return choice ? () => answer(choice.label) : others[key];
}

document.onkeydown = (event) => {
  // Safari ends an input method's composition before it sends the Enter that confirmed it.
  if (event.isComposing || event.keyCode === 229 || event.ctrlKey || event.metaKey || event.altKey || zoom.open) return;
  const action = actionOf(event.key, event.target);
  if (action) {
    event.preventDefault();
    if (!event.repeat || /^(Arrow|Page)/.test(event.key)) action(); // a held key must not label unseen images
  } else if (/^\p{L}$/u.test(event.key)) {
    typed.focus(); // and the letter goes there
  }
};

// A click leaves the focus where it was, so that Enter goes on answering and does not press the button again.
document.onmousedown = (event) => {
  if (event.target.closest("button, summary")) event.preventDefault();
};

// The second half of a double click would answer the next image, unseen. Not every browser counts a finger's taps.
function ignoreSecondClick(event) {
  if (event.detail > 1 || event.timeStamp - clickedAt < DOUBLE_CLICK) event.stopPropagation();
  else clickedAt = event.timeStamp;
}
one("aside").addEventListener("click", ignoreSecondClick, { capture: true });

document.onclick = ({ target, offsetX, offsetY }) => {
  if (zoom.open) return zoom.close();
  if (!target.matches("img")) return;
  const isPhoto = target.id === "photo";
  zoom.firstChild.src = target.src;
  zoom.firstChild.style.width = zoom.firstChild.style.height = isPhoto ? "200%" : "100%";
  zoom.showModal();
  // The clicked point comes to the middle.
  zoom.scrollLeft = (offsetX / target.width) * zoom.scrollWidth - zoom.clientWidth / 2;
  zoom.scrollTop = (offsetY / target.height) * zoom.scrollHeight - zoom.clientHeight / 2;
};

typed.oninput = () => {
  if (nameKey(typed.value)) drafts.set(position, typed.value);
  else drafts.delete(position);
  show();
};
typed.onfocus = typed.onblur = showStatus;
one("#previous").onclick = () => move(position - 1);
one("#next").onclick = () => move(position + 1);
one("#undo").onclick = takeBack;
one("#download").onclick = () => (download(), typed.blur(), showStatus());
one("#shown").textContent = `${images.length} of the ${data.total.toLocaleString("en")}`;
addEventListener("storage", () => (restore(), show())); // from another tab
addEventListener("beforeunload", (event) => {
  if (drafts.size || (!storageWorks && unsavedCount())) event.preventDefault();
});

restore();
goTo([...images.map(labelOf), ""].indexOf(""));
