import subprocess
import sys

import pytest
from support.standin import standin


@pytest.mark.slow
def test_the_benchmarks_bare_client_still_fits_the_collector(request):
    with standin() as port:
        command = [sys.executable, "-m", "benchmarks.speed_limit", str(port), "Town90", "1", "60", "3"]
        child = subprocess.run(
            command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=180, check=False
        )
    assert child.returncode == 0, child.stderr
    frames_a_second, cpu_ms = map(float, child.stdout.split())
    assert min(frames_a_second, cpu_ms) > 0
