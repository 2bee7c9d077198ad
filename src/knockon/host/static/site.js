"use strict";

const byId = (id) => document.getElementById(id);
const UNREACHABLE = "The server did not answer. Try again.";

// Resolves with the answer's JSON, or rejects with the server's sentence. fetch reports no progress.
function ask(method, route, { token, body, onProgress } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, `api/${route}`);
    request.responseType = "json";
    request.setRequestHeader("X-Requested-With", "knockon");
    if (token) request.setRequestHeader("Authorization", `Bearer ${encodeURI(token)}`);
    request.upload.onprogress = onProgress;
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onload = () =>
      request.status < 300
        ? resolve(request.response)
        : reject(new Error(request.response?.detail ?? `The server answered ${request.status}.`));
    request.send(body);
  });
}

function onSubmit(id, action) {
  byId(id)?.addEventListener("submit", async (event) => {
    event.preventDefault();
    const buttons = event.target.querySelectorAll("button");
    byId("problem").textContent = "";
    buttons.forEach((button) => (button.disabled = true));
    try {
      await action(event.target, event.submitter);
    } catch (error) {
      byId("problem").textContent = error.message;
    }
    buttons.forEach((button) => (button.disabled = false));
  });
}

onSubmit("sign-in", async () => {
  await ask("POST", "session", { token: byId("token").value.trim() });
  location.reload();
});

byId("sign-out")?.addEventListener("click", () => ask("DELETE", "session").then(() => location.reload()));

onSubmit("upload", async (form, button) => {
  const [file] = byId("file").files;
  if (file.size > form.dataset.megabytes * 1e6) {
    throw new Error(`The file is over the limit of ${form.dataset.megabytes} MB. Compress it, and drop its layers.`);
  }
  const model = byId("model").value.trim() || file.name.replace(/(.)\.\w+$/, "$1").slice(0, 80);
  const query = new URLSearchParams({ model, split: form.dataset.split });
  const bar = Object.assign(byId("progress"), { hidden: false, value: 0 });
  const onProgress = (event) => (bar.value = event.loaded / (event.total || 1));
  try {
    const entry = await ask("POST", `${button.value}?${query}`, { body: file, onProgress });
    location.assign(`entries${entry.repeated ? "?repeated" : ""}#entry-${entry.id}`);
  } finally {
    bar.hidden = true;
  }
});

if (byId("repeated")) byId("repeated").hidden = location.search !== "?repeated";

async function reloadWhenDone(waiting) {
  const number = waiting.id.replace("entry-", "");
  for (let pause = 200; ; pause = Math.min(pause * 1.3, 5000)) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const entry = await ask("GET", `entries/${number}`).catch(() => null);
    if (entry && !["queued", "running"].includes(entry.state)) return location.reload();
  }
}

const waiting = [...document.querySelectorAll('[data-state="queued"], [data-state="running"]')].pop();
if (waiting) reloadWhenDone(waiting);
