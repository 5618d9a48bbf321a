// Comforts only: every page works without this file.

const REFRESH_MS = 2000;
const BUSY_MS = 20000;
const all = (selector) => document.querySelectorAll(selector);

// Replace the matching parts of this page with those of a newer copy. False if that is an error.
async function adopt(response, selector) {
  if (!response.ok) return false;
  const newer = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of all(selector)) {
    const fresh = newer.getElementById(part.id);
    if (!fresh || part.contains(document.activeElement)) continue;
    if (fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.childNodes);
  }
  return true;
}

function say(text) {
  const notice = document.createElement("p");
  notice.className = "notice bad";
  notice.textContent = text;
  document.getElementById("notes").replaceChildren(notice);
}

for (const button of all("[data-copy]")) {
  const label = button.textContent;
  button.hidden = false;
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // A page on plain http has no clipboard.
      getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = label), 2000);
  });
}

// A test does not leave the page, which may hold a secret that is not copied yet.
async function sendInPlace(form) {
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  if (!(response?.status < 500)) return say("The server did not answer. Try again in a moment.");
  // A filtered list would be replaced by the unfiltered one.
  const parts = location.search ? "#notes" : "#notes, [data-live]";
  if (!(await adopt(response, parts))) location.reload();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const button = form.querySelector("button");
  if (button.ariaBusy === "true") return event.preventDefault();
  button.ariaBusy = "true";
  const release = () => (button.ariaBusy = "false");
  if (form.matches("[data-in-place]")) {
    event.preventDefault();
    sendInPlace(form).finally(release);
  } else {
    setTimeout(release, BUSY_MS); // nothing tells a page that its visitor pressed Stop
    addEventListener("pagehide", release, { once: true });
  }
});

async function followReplay() {
  if (!document.querySelector("[data-replaying]")) return;
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    if (response?.status < 500 && !(await adopt(response, "[data-live]"))) return;
  }
  setTimeout(followReplay, REFRESH_MS);
}
setTimeout(followReplay, REFRESH_MS);

// The Back button can bring a page back from memory, whatever its Cache-Control says.
addEventListener("pagehide", () => document.getElementById("new-secret")?.remove());

if (new URLSearchParams(location.search).has("note")) {
  history.replaceState(null, "", location.pathname);
}
