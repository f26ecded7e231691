// The answers: in the browser's storage, and as a table for `decoop fit`.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const { labels, none, images } = data;
const known = new Set(labels);
const onPage = new Map(images.map((image) => [image.key, image]));

// Under the key of an image's content: { label, time, path, predicted, offered, savedBy, wasSaved }. The label is
// empty for an answer that was taken back. `savedBy` is the page that has downloaded it, and `wasSaved` says whether an
// earlier answer for the image is in a table: only then is there anything to save about taking it back.
const answers = new Map();
let storageWorks = true;

const labelOf = (image) => answers.get(image.key)?.label ?? "";
const answerFor = ({ path, predicted, choices }) => ({ path, predicted, offered: choices.map(([name]) => name) });

function setAnswer(image, label) {
  const time = Math.max(Date.now(), (answers.get(image.key)?.time ?? 0) + 1); // even if the clock has gone back
  const { savedBy, wasSaved } = answers.get(image.key) ?? {};
  store(image.key, { ...answerFor(image), label, time, wasSaved: Boolean(savedBy || wasSaved) });
}

function store(key, answer) {
  answers.set(key, answer);
  try {
    localStorage.setItem(`decoop ${data.task} ${key}`, JSON.stringify(answer));
  } catch {
    storageWorks = false; // it is blocked, or full
  }
}

// All local pages may share one storage. A refit with other classes is still the same task if it has most of the
// labels that were offered for the image.
function restore() {
  try {
    for (const [name, text] of Object.entries(localStorage)) {
      const [, task, key] = /^decoop (\w+) (\w+)$/.exec(name) ?? [];
      const answer = key && parsed(text, onPage.get(key));
      if (!answer) continue;
      const isOurs = task === data.task || 2 * answer.offered.filter((name) => known.has(name)).length > answer.offered.length;
      const earlier = answers.get(key);
      if (isOurs && (!earlier || answer.time > earlier.time || (answer.time === earlier.time && answer.savedBy))) answers.set(key, answer);
    }
  } catch {
    storageWorks = false;
  }
}

function parsed(text, image) {
  if (text.startsWith('{"path":')) return JSON.parse(text);
  return image && { ...answerFor(image), label: text, time: 0, offered: [text], wasSaved: true }; // by version 0.1
}

// The answers for this page's images, and those that an earlier page has left unsaved.
const toDownload = () =>
  [...answers]
    .filter(([, { label, wasSaved }]) => label || wasSaved)
    .filter(([key, { savedBy }]) => onPage.has(key) || !savedBy || savedBy === data.page);
const unsavedCount = () => toDownload().filter(([, answer]) => !answer.savedBy).length;

function download() {
  // An apostrophe keeps a spreadsheet from running or changing a cell. `decoop fit` takes it off again.
  const fragile = new RegExp(`^(?:${data.fragile})`, "i");
  const cell = (text) => `"${fragile.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const lines = ["path,label,predicted,content,answered"];
  for (const [key, answer] of toDownload()) {
    const time = answer.time ? new Date(answer.time).toISOString() : "";
    lines.push([(onPage.get(key) ?? answer).path, answer.label, answer.predicted, data.keyPrefix + key, time].map(cell).join(","));
    store(key, { ...answer, savedBy: data.page });
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\n")}\n`], { type: "text/csv" })); // the mark is for Excel
  link.download = `corrections-${new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}.csv`;
  link.click();
}
