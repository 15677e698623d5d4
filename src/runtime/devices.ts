export const DEVICES = ["cpu", "cuda", "webgpu", "coreml", "dml"] as const;

export type Device = (typeof DEVICES)[number];

/** How to get each device. */
export const DEVICE_HELP: Record<Exclude<Device, "cpu">, string> = {
  cuda:
    "It needs Linux on x64, an NVIDIA driver, CUDA and cuDNN, and ONNX Runtime's CUDA provider: in the folder where " +
    'cptscope is installed, run "node node_modules/onnxruntime-node/script/install".',
  webgpu: "It needs a GPU with a Vulkan, Metal or Direct3D 12 driver.",
  coreml: "It needs macOS on Apple silicon.",
  dml: "It needs Windows with a Direct3D 12 GPU.",
};
