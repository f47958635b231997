// The review page works without this script. It gives each control a key, and completes a typed choice.

const field = document.querySelector("input[name=target]");
field?.select(); // Typing replaces the job's guess, and Enter accepts it.

field?.form.addEventListener("submit", () => {
  const typed = field.value.trim().toLowerCase();
  const choices = [...(field.list?.options ?? [])].map((option) => option.value);
  const matches = choices.filter((choice) => choice.toLowerCase().includes(typed));
  if (matches.length === 1) field.value = matches[0];
});

addEventListener("keydown", (event) => {
  // A key that is held down would answer inputs that nobody has read.
  if (event.repeat && (event.key === "Enter" || controlFor(event))) return event.preventDefault();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    return event.target.form.requestSubmit();
  }
  const control = controlFor(event);
  if (!control) return;
  event.preventDefault();
  control.click();
});

function controlFor(event) {
  if (event.ctrlKey || event.metaKey || event.altKey !== event.key.startsWith("Arrow")) return null;
  // The code finds the digits on a keyboard where they need Shift.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key;
  return [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
}
