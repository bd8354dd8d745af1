"""The qnn target's part of a reproducer, whose session its worker makes too."""

from typing import Any

SETTINGS = {}


def session_of(model: str, settings: dict[str, str]) -> Any:
    import onnxruntime
    import onnxruntime_qnn as qnn

    if not any(device.ep_name == qnn.EP_NAME for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")  # Or nodes silently run on the CPU.
    options.add_provider_for_devices(devices[:1], {"backend_path": qnn.get_qnn_htp_path(), **settings})
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    session.disable_fallback()
    return session


def run(model, inputs, expected):
    return session_of(model, SETTINGS).run(list(expected), inputs)
