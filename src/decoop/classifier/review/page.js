// Names and paths come from users, so they enter the page only as text and never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const { task, labels, none, total, images } = JSON.parse(byId("data").textContent);

// As decoop.names.name_key, so that a typed name finds the class that it means.
const nameKey = (name) => name.normalize("NFKC").replace(/[\s_]+/g, " ").trim().toLowerCase();
const spellings = new Map([...labels, none].map((name) => [nameKey(name), name]));
const answers = new Map(); // image -> label

function withStorage(image, action) {
  try {
    return action(localStorage, `decoop ${task} ${image.key}`);
  } catch {
    byId("unsaved").hidden = false; // it is blocked, or full
  }
}

function answer(image, label) {
  withStorage(image, (storage, key) => (label ? storage.setItem(key, label) : storage.removeItem(key)));
  show(image, label);
}

function answerAndGoOn(image, label) {
  answer(image, label);
  move(image, 1);
}

function show(image, label) {
  if (label) {
    answers.set(image, label);
    if (!spellings.has(nameKey(label))) {
      spellings.set(nameKey(label), label);
      byId("labels").append(new Option(label, label));
    }
  } else {
    answers.delete(image);
  }
  image.card.className = !label ? "" : label === image.predicted ? "kept" : "changed";
  for (const [name, button] of image.buttons) button.setAttribute("aria-pressed", name === label);
  const input = image.card.querySelector("input");
  input.value = label && !image.buttons.has(label) ? label : "";
  input.className = input.value && "chosen";
  image.card.querySelector("strong").hidden = !label || label === none || labels.includes(label);

  const changed = [...answers].filter(([{ predicted }, given]) => given !== predicted).length;
  byId("progress").textContent = `${answers.size} of ${images.length} labelled, ${changed} changed`;
  byId("download").disabled = !answers.size;
}

function move(image, steps) {
  const { card } = images[images.indexOf(image) + steps] ?? image;
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
}

function addCard(image) {
  const card = (image.card = fromTemplate("card"));
  const input = card.querySelector("input");
  card.querySelector("img").src = image.thumbnail;
  card.querySelector("small").textContent = card.querySelector("small").title = image.name;

  const choices = image.choices.map(([name, probability], rank) => [rank + 1, name, `${Math.round(100 * probability)}%`]);
  choices[image.predicted === none ? "unshift" : "push"]([0, none, ""]);
  image.buttons = new Map();
  const keys = {
    Enter: () => answerAndGoOn(image, answers.get(image) ?? image.predicted),
    Backspace: () => answer(image, null),
    Delete: () => answer(image, null),
    ArrowLeft: () => move(image, -1),
    ArrowRight: () => move(image, 1),
    "/": () => (input.focus(), input.select()),
  };
  for (const [key, name, percent] of choices) {
    const button = fromTemplate("choice");
    [key, name, percent].forEach((text, part) => (button.children[part].textContent = text));
    button.onclick = () => (answers.get(image) === name ? answer(image, null) : answerAndGoOn(image, name));
    keys[key] = () => answerAndGoOn(image, name);
    image.buttons.set(name, button);
    input.before(button);
  }

  card.onkeydown = (event) => {
    if (event.target === input || event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) keys[event.key](); // a held key must not label unseen images
  };
  const typed = () => input.value.replace(/\s+/g, " ").trim();
  const known = () => spellings.get(nameKey(typed()));
  input.oninput = (event) => {
    const isFromList = !event.inputType || event.inputType === "insertReplacementText";
    if (isFromList && known()) answerAndGoOn(image, known());
  };
  input.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && nameKey(typed())) answerAndGoOn(image, known() ?? typed());
    if (event.key === "Escape") {
      input.value = "";
      move(image, 0);
    }
  };
  input.onblur = () => answer(image, known() ?? answers.get(image)); // only Enter makes a new class of half a word
  document.querySelector("main").append(card);
}

function download() {
  // A spreadsheet would run text that starts like a formula. `decoop fit` takes the apostrophe off again.
  const cell = (text) => `"${text.replace(/^(?=[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const rows = images.filter((image) => answers.has(image)).map((image) => [image.path, answers.get(image), image.predicted]);
  const lines = ["path,label,predicted", ...rows.map((row) => row.map(cell).join(","))];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\n")}\n`], { type: "text/csv" })); // the mark is for Excel
  // A later table overrides an earlier one, and with the time in its name `corrections-*.csv` has them in order.
  link.download = `corrections-${new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}.csv`;
  link.click();
}

function restore() {
  for (const image of images) show(image, withStorage(image, (storage, key) => storage.getItem(key)));
}

for (const name of labels) byId("labels").append(new Option(name, name));
byId("shown").textContent = `${images.length} of the ${total.toLocaleString("en")}`;
byId("download").onclick = download;
byId("download").disabled = true;
images.forEach(addCard);
restore();
addEventListener("storage", restore); // from another tab
if (images.length) move(images.find((image) => !answers.has(image)) ?? images[0], 0);
