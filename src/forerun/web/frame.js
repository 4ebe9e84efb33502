// The theme follows the system until it is switched, and is then kept by this browser.
function switchTheme() {
  localStorage.setItem("forerun-dark", !Quasar.Dark.isActive);
  setDark(!Quasar.Dark.isActive);
}

addEventListener("DOMContentLoaded", () => {
  const kept = localStorage.getItem("forerun-dark");
  if (kept) setDark(kept === "true");
});

// A key presses the element that names it in aria-keyshortcuts, or puts the cursor there.
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, [contenteditable]");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  const named = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const target = named.find((each) => each.getAttribute("aria-keyshortcuts") === event.key);
  if (!target) return;
  event.preventDefault();
  target.matches("input") ? target.focus() : target.click();
});
