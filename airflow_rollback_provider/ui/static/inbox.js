// Every page works without this. It follows Airflow's theme, loads slow parts late, and reloads pages that wait.
(() => {
  const page = document.documentElement;
  const framed = window.parent !== window;
  const dark = matchMedia("(prefers-color-scheme: dark)");

  const follow = () => {
    const chosen = localStorage.getItem("theme");
    page.dataset.theme = chosen === "dark" || (chosen !== "light" && dark.matches) ? "dark" : "light";
  };
  follow();
  addEventListener("storage", follow);
  dark.addEventListener("change", follow);
  page.classList.toggle("framed", framed);

  const fetchMain = async (url) => {
    const response = await fetch(url, { headers: { Accept: "text/html" } });
    return new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  };

  const busy = () => document.querySelector("details[open], form[data-sent]") || !getSelection().isCollapsed;

  const start = () => {
    for (const place of document.querySelectorAll("[data-load]")) {
      const link = place.querySelector("a");
      place.replaceChildren("Reading…");
      fetchMain(link.href).then(
        (main) => place.replaceChildren(...(main ? main.childNodes : [link])),
        () => place.replaceChildren(link),
      );
    }
    const waiting = document.querySelector("[data-reload]");
    if (waiting) setTimeout(reload, waiting.dataset.reload * 1000);
  };

  const reload = async () => {
    const main = busy() ? null : await fetchMain(location.href).catch(() => null);
    if (!main || busy()) return setTimeout(reload, 2000);
    if (!main.querySelector("[data-reload]")) return location.reload();
    // What was loaded late stays: asking the database again every few seconds would be a burden to it.
    for (const place of main.querySelectorAll("section[id] > [data-load]")) {
      const known = document.querySelector(`#${CSS.escape(place.parentNode.id)} > div`);
      known?.removeAttribute("data-load");
      if (known) place.replaceWith(known);
    }
    document.querySelector("main").replaceWith(main);
    start();
  };

  addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    if ("sent" in event.target.dataset) event.preventDefault();
    event.target.dataset.sent = "";
  });
  addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => delete form.dataset.sent));

  addEventListener("change", ({ target }) => {
    const byRow = target.form?.querySelector("[data-by-row]");
    if (!byRow) return;
    if (target.name.startsWith("row:")) byRow.checked = true;
    for (const choice of target.form.querySelectorAll("[name^='row:']")) choice.required = byRow.checked;
  });

  // Airflow's frame may not navigate the window itself, but it shares its origin with the router.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[data-airflow]");
    if (!link || !framed) return;
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new parent.PopStateEvent("popstate"));
  });

  addEventListener("DOMContentLoaded", () => {
    const preview = document.querySelector("form[data-auto]");
    if (!preview) return start();
    history.replaceState(null, "", location.pathname); // so that going back does not start another
    preview.requestSubmit();
  });
})();
