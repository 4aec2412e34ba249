
const root = document.getElementById("explanation");
const renderExplanation = createExplanationView(root, Number(root.dataset.unit));
renderExplanation(JSON.parse(document.getElementById("data").textContent));
