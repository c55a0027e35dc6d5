export const MARKUP = /* HTML */ `
  <header>
    <h1>Unfinished operations</h1>
    <button id="refresh" type="button">Refresh</button>
  </header>
  <noscript><p class="empty">The console needs JavaScript.</p></noscript>

  <form id="sign-in" class="card" hidden>
    <h2>Sign in</h2>
    <p id="refusal" class="error" role="alert"></p>
    <p>If this app uses a session, sign in to it and then choose Refresh. If it uses bearer tokens, paste yours.</p>
    <label>Bearer token <input id="token" type="password" autocomplete="off" required pattern="[ -~]+" /></label>
    <p class="hint">The token stays in this page's memory until you reload or close it.</p>
    <button class="primary">Sign in</button>
  </form>

  <main id="main">
    <p id="notice" role="status"></p>
    <section id="list" aria-label="Operations">
      <form id="filter" role="search">
        <label class="wide">
          Key or id
          <input name="search" type="search" maxlength="255" placeholder="Type and press Enter" autocomplete="off" />
        </label>
        <label>
          State
          <select name="state">
            <option value="">All</option>
            <option value="interrupted">Interrupted</option>
            <option value="failed">Failed</option>
            <option value="running">Running</option>
          </select>
        </label>
        <label>
          Older than
          <select name="olderThan">
            <option value="">Any age</option>
            <option value="60000">1 minute</option>
            <option value="600000">10 minutes</option>
            <option value="3600000">1 hour</option>
            <option value="86400000">1 day</option>
          </select>
        </label>
      </form>
      <ul id="records" class="card"></ul>
      <p id="list-status" role="status"></p>
      <button id="more" type="button" hidden>Show more</button>
    </section>
    <section id="detail" class="card" aria-label="Selected operation" tabindex="-1">
      <a id="back" href="#">← All operations</a>
      <div id="record"></div>
    </section>
  </main>

  <dialog id="dialog" aria-labelledby="question" aria-describedby="consequence">
    <form id="confirmation">
      <h2 id="question"></h2>
      <p id="subject" class="code"></p>
      <p id="consequence"></p>
      <fieldset id="answer">
        <label>Status <input id="status" type="number" min="200" max="599" value="200" required /></label>
        <label>Body, as JSON <textarea id="body" class="code" rows="5" spellcheck="false"></textarea></label>
      </fieldset>
      <p id="failure" class="error" role="alert"></p>
      <div class="buttons">
        <button id="cancel" type="button" autofocus>Cancel</button>
        <button id="confirm"></button>
      </div>
    </form>
  </dialog>
`;
