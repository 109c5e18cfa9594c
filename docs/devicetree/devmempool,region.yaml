# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
%YAML 1.2
---
$id: http://devicetree.org/schemas/devmempool,region.yaml#
$schema: http://devicetree.org/meta-schemas/core.yaml#

title: A devmempool region

maintainers:
  - The devmempool developers <devmempool@example.invalid>

description:
  Reserved memory that devmempool hands out to userspace for one device's DMA. The node stands
  for that device. Put it on the same bus and give it the same dma-coherent and iommus, and the
  region's addresses are those that the device must use.

properties:
  compatible:
    const: devmempool,region

  memory-region:
    maxItems: 1
    description:
      The region's memory, every whole page of it. A reusable shared-dma-pool is taken through CMA.
      A no-map range is mapped write-combined unless the node is dma-coherent and has no IOMMU.

  label:
    pattern: '^[A-Za-z0-9][A-Za-z0-9_.-]{0,30}$'
    description:
      The region's name, which makes its node /dev/devmempool-NAME. Without a label, or with
      "default", it is /dev/devmempool.

  devmempool,heap-name:
    $ref: /schemas/types.yaml#/definitions/string
    pattern: '^[A-Za-z0-9][A-Za-z0-9_.,+@-]{0,30}$'
    description: Also serve the region as /dev/dma_heap/NAME.

  devmempool,write-combined:
    type: boolean
    description: Map the region write-combined instead of cached.

  devmempool,dma-bits:
    minimum: 20
    maximum: 64
    default: 32
    description: How many address bits the device drives.

  devmempool,grace-ms:
    maximum: 600000
    description:
      The device's longest job. The blocks of a client that ends with work in flight are reused
      after this time, instead of being held until they are released.

  dma-coherent: true

  dma-noncoherent: true

  iommus:
    minItems: 1
    maxItems: 32

required:
  - compatible
  - memory-region

additionalProperties: false

examples:
  - |
    npu-pool {
        compatible = "devmempool,region";
        memory-region = <&npu_memory>;
        label = "npu";
        devmempool,heap-name = "npu";
        devmempool,dma-bits = <40>;
        dma-coherent;
        iommus = <&smmu 0x400>;
    };
