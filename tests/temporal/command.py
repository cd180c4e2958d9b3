import subprocess
import sys


def tubelet(*arguments):
    command = [sys.executable, "-m", "tubelet_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
