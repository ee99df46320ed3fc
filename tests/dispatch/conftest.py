import pytest


@pytest.fixture
def attempt_each(green, hub):
    """Return a function that runs one beat with an issue for each agent command, and gives the attempts."""

    def run(commands, *flags):
        titles = [f"Problem-{number}." for number in range(len(commands))]
        for title in titles:
            hub.add_issue(title, "Fix it.")
        cases = (f"*{title}*) {command};;" for title, command in zip(titles, commands, strict=True))
        green.with_agent("\n".join(["case $(cat) in", *cases, "esac"]))
        done = green.run("run", f"--max-candidates={len(titles)}", *flags, env=hub.environment())
        by_title = {attempt["title"]: attempt for attempt in done.json["attempts"]}
        return [by_title[title] for title in titles]

    return run
