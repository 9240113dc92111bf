from segtui.config.workload import Workload
from segtui.workloads.loader_probe.options import LoaderProbeOptions

WORKLOAD = Workload(
    name="loader-probe",
    summary="Do my workers copy my dataset, and which loader settings are fastest?",
    options=LoaderProbeOptions,
    run="segtui.workloads.loader_probe.run:run",
    review="segtui.workloads.loader_probe.review:review",
    speed="samples_per_s",
    headline=("samples_per_s", "worker_private_bytes"),
)
