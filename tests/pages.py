"""Runs the examples on a page of docs/, in the working directory."""

import doctest
import re

from tests.programs import REPOSITORY, output_of


class Page:
    def __init__(self, path, replacements):
        """path: from the repository's root. replacements: such as a real server's address."""
        self.path = path
        self.text = (REPOSITORY / path).read_text()
        for shown, real in replacements.items():
            self.text = self.text.replace(shown, real)

    def blocks(self, language):
        return re.findall(rf"(?s)```{language}\n(.*?)```", self.text)

    def code_words(self):
        """The names and options that the prose and the tables set in backticks."""
        return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", self.text))))

    def check_python(self):
        """Run the `pycon` blocks as one session, and return how many statements they hold."""
        session = "\n".join(self.blocks("pycon"))
        examples = doctest.DocTestParser().get_doctest(session, {}, self.path, None, 0)
        outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
        assert outcome.attempted and not outcome.failed
        return outcome.attempted

    def check_shell(self):
        """Run the `console` blocks. Each command must succeed, and print what follows it."""
        session = "".join(self.blocks("console"))
        examples = re.findall(r"(?ms)^\$ (.+?[^\\|])\n(.*?)(?=^\$ |\Z)", session)
        assert examples
        for command, shown in examples:
            printed = output_of("bash", "-o", "pipefail", "-c", command)
            assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
