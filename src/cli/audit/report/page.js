// Shows only the records that match every pressed button. One button per group can be pressed.
const rows = [...document.querySelectorAll("tbody tr")];

function matches(row, { dataset: button }) {
  if (button.facet) return JSON.parse(row.dataset.values)[button.facet].includes(button.value);
  const time = Number(row.dataset.time);
  return time >= Number(button.from) && time < Number(button.to);
}

document.addEventListener("click", (event) => {
  const clicked = event.target.closest("button");
  if (!clicked) return;
  const press = clicked.getAttribute("aria-pressed") !== "true";
  for (const button of clicked.parentElement.children) {
    button.setAttribute("aria-pressed", press && button === clicked);
  }
  const pressed = [...document.querySelectorAll('[aria-pressed="true"]')];
  for (const row of rows) row.hidden = !pressed.every((button) => matches(row, button));
  document.getElementById("shown").textContent = rows.filter((row) => !row.hidden).length;
});
