import { post } from "./api.js";
import { $, alert, html } from "./dom.js";

const form = $("upload").querySelector("form");
const pathOf = (file) => file.webkitRelativePath || file.name;
let files = [];

function pick(input, other) {
  other.value = "";
  // Folders such as .git and .venv are large, and no part of a package.
  files = [...input.files].filter((file) => !/\/(\.|__pycache__\/)/.test(pathOf(file)));
  const rank = (name) => (/\.(ini|properties)$/i.test(name) ? 0 : /(^|\/)model\.py$/.test(name) ? 1 : 2);
  const sources = files.map(pathOf).filter((name) => /\.(ini|properties|py)$/i.test(name)).sort().sort((a, b) => rank(a) - rank(b));
  form.elements.source.replaceChildren(...sources.map((name) => html("option", { value: name }, name)));
}

export function listenForUploads(choose) {
  $("open-upload").onclick = () => $("upload").showModal();
  $("close-upload").onclick = () => $("upload").close();
  $("pick-files").onchange = () => pick($("pick-files"), $("pick-folder"));
  $("pick-folder").onchange = () => pick($("pick-folder"), $("pick-files"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    const body = new FormData(form);
    for (const file of files) body.append("files", file, pathOf(file));
    Object.assign($("send"), { disabled: true, textContent: "Uploading and building…" });
    alert("upload-error", null);
    try {
      const said = await post("upload", {}, body);
      $("upload").close();
      choose(said.match(/^Uploaded .* with the ID (.*)\.$/m)?.[1]);
    } catch (error) {
      alert("upload-error", error.message);
    }
    Object.assign($("send"), { disabled: false, textContent: "Upload" });
  };
}
