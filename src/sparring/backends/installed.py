"""The settings that the Helm chart leaves in a namespace, which take the place of a profile."""

from sparring.common.errors import InputError
from sparring.common.kube import Kubernetes, KubernetesError
from sparring.recipe.loading.nodes import Node, Origin
from sparring.recipe.loading.yaml12 import parse_yaml

CONFIG_MAP = "sparring-profile"


def find_installed(namespace: str) -> tuple[Node, str | None] | None:
    """The chart's profile and store, if the namespace has it. Raises `KubernetesError`."""
    try:
        kubernetes = Kubernetes(namespace)
    except KubernetesError:
        return None  # Kubeflow can be used without a kubeconfig.
    if not (found := kubernetes.find(kubernetes.core.read_namespaced_config_map, name=CONFIG_MAP)):
        return None
    data, origin = found.get("data", {}), Origin(f"the ConfigMap {namespace}/{CONFIG_MAP}")
    profile = parse_yaml(data.get("profile.yaml", ""), origin)
    if not isinstance(profile.value, dict):
        raise InputError(f"There is no profile.yaml in {origin.name}. Run `helm upgrade` again.")
    if service := data.get("service"):
        # Kubeflow is reached through the API server, so that no port has to be forwarded.
        host = f"{kubernetes.proxy_prefix}{namespace}/services/{service}/proxy"
        profile = Node.of({"host": host}, origin).merged(profile)
    return profile, data.get("store")
