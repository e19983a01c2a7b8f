// Runs before the first paint, so that the wrong theme never flashes.
document.documentElement.dataset.theme =
  new URLSearchParams(location.search).get("__theme") ??
  localStorage.getItem("icdt-theme") ??
  (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
