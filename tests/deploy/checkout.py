"""The shipped Compose files, as `docker compose config` reads them."""

import json
import os
import shutil

from tests.programs import REPOSITORY, output_of, program


class Checkout:
    """A copy of the deployment files, without a developer's own settings, secrets or models."""

    def __init__(self, folder):
        self.root, self.deploy = folder, folder / "deploy"
        private = shutil.ignore_patterns(".env", "secrets", "*.onnx")
        shutil.copytree(REPOSITORY / "deploy", self.deploy, ignore=private)
        shutil.copy(REPOSITORY / "compose.yaml", folder)

    def services(self, *overrides, profile=None):
        """What `docker compose up` would start. With no overrides, the command is bare."""
        names = ["compose", *(f"compose.{name}" for name in overrides)] if overrides else []
        options = [f"--file=deploy/{name}.yaml" for name in names]
        options += [f"--profile={profile}"] if profile else []
        command = [program("docker-compose"), *options, "config", "--format=json"]
        project = json.loads(output_of(*command, cwd=self.root, env={"PATH": os.defpath}))
        for service in project["services"].values():
            for secret in service.pop("secrets", []):  # Compose binds them as it does any file
                source = project["secrets"][secret["source"]]["file"]
                mount = {"type": "bind", "source": source, "target": secret["target"]}
                service["volumes"].append(mount)
        return project["services"]

    def make_secrets(self):
        """Return the keywords that let a `Client` in."""
        program("openssl")
        output_of(self.deploy / "make-secrets.sh", "gpu-1.example.com", "127.0.0.1")
        secrets = self.deploy / "secrets"
        return {"ca": secrets / "tls.crt", "token": (secrets / "tokens").read_text().strip()}
