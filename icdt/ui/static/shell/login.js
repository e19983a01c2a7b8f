const form = document.querySelector("form");

form.onsubmit = async (event) => {
  event.preventDefault();
  const response = await fetch("login", { method: "POST", body: new FormData(form) }).catch(() => null);
  if (response?.ok) return location.reload();
  form.querySelector("[role=alert]").textContent = response
    ? "That user name or password is wrong."
    : "icdt cannot be reached.";
};
