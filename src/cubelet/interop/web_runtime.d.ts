// Written by Cubelet's export_web. The GPU* types are WebGPU's own (in TypeScript's DOM library,
// or for older releases the package @webgpu/types).

/** The array that holds each element type. f16 and bf16 travel as their bits. */
export interface Arrays {
  bool: Uint8Array;
  i8: Int8Array;
  u8: Uint8Array;
  i16: Int16Array;
  u16: Uint16Array;
  f16: Uint16Array;
  bf16: Uint16Array;
  i32: Int32Array;
  u32: Uint32Array;
  f32: Float32Array;
}
export type DType = keyof Arrays;

/** A kernel did something that has no answer in Python. Its `name` is the Python class's. */
export class KernelFault extends Error {}

/** A dense array on the GPU, last axis fastest. */
export interface Tensor<T extends DType = DType> {
  readonly dtype: T;
  readonly shape: readonly number[];
  readonly size: number;
  readonly buffer: GPUBuffer;
  write(data: ArrayLike<number>): void;
  /** Waits for earlier launches, and rejects if one has faulted. */
  read(): Promise<Arrays[T]>;
  destroy(): void;
}

export interface Runtime {
  readonly device: GPUDevice;
  readonly kernels: Kernels;
  /** Zeros, unless `data` is given. */
  tensor<T extends DType>(
    dtype: T,
    shape: number | readonly number[],
    data?: ArrayLike<number>,
  ): Tensor<T>;
  /** Waits for all launches, logs what they printed, and rejects with the first fault. */
  sync(): Promise<void>;
}

/** Compiles the kernels, on `device` or else on the browser's fastest GPU. */
export function load(device?: GPUDevice): Promise<Runtime>;
