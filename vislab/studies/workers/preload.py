"""What the fork server does once, so that no worker has to."""

import os
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, end at once and without a traceback
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # otherwise, asking for a GPU rules out CUDA after a fork

import_module("vislab.studies.run")
import_module("vislab.training.jobs").parser()
import_module("sklearn.cluster")
import_module("vector_quantize_pytorch")
import_module("diffusers.schedulers.scheduling_flow_match_euler_discrete")
# That check is slow, and an optimiser repeats it at every step.
del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]
