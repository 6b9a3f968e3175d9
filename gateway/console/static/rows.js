// A list of rows in a form: a fieldset with `.row` elements, and a template for one more.

export const SECRET = "[type=password], [data-secret]";

// What the first field of this field's row holds, such as a variable's name.
export const rowNameOf = (field) => field.closest(".row")?.querySelector("input").value.trim() ?? "";

export function addRow(template) {
  template.before(template.content.cloneNode(true));
  return template.previousElementSibling;
}

// Leaves one row for each of the values that `values` has for the rows' first field. A row that is
// there already stays, since it may say more than a new one, such as that a secret is stored.
export function matchRows(template, values) {
  const first = (row) => row.querySelector("input");
  const present = new Set(template.parentElement.querySelectorAll(":scope > .row"));
  for (const value of values.getAll(first(template.content).name)) {
    const row = [...present].find((one) => first(one).value === value) ?? addRow(template);
    present.delete(row);
    template.before(row);
  }
  for (const row of present) row.remove();
}
