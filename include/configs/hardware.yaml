# The hardware that a space can name. To change a price or add a machine, put a hardware.yaml with
# only those entries and keys in your own config folder (ENGINESWEEP_CONFIGS).
#
# devices: GPUs, or NeuronCores (logical ones on Trainium2). From the EC2 data in moto 5.2.7 and the
#   AWS Neuron documentation.
# usd_per_hour: EC2 on demand in us-east-1 on 2026-07-20, from aws/karpenter-provider-aws,
#   zz_generated.pricing_aws.go. An entry without it has no known price.

# One accelerator, in any machine.
A10G: {family: gpu, accelerator: A10G}
A100: {family: gpu, accelerator: A100}
H100: {family: gpu, accelerator: H100}
H200: {family: gpu, accelerator: H200}
L4: {family: gpu, accelerator: L4}
L40S: {family: gpu, accelerator: L40S}

# AWS instances.
g5.xlarge: {family: gpu, accelerator: A10G, devices: 1, usd_per_hour: 1.006}
g5.2xlarge: {family: gpu, accelerator: A10G, devices: 1, usd_per_hour: 1.212}
g5.4xlarge: {family: gpu, accelerator: A10G, devices: 1, usd_per_hour: 1.624}
g5.8xlarge: {family: gpu, accelerator: A10G, devices: 1, usd_per_hour: 2.448}
g5.12xlarge: {family: gpu, accelerator: A10G, devices: 4, usd_per_hour: 5.672}
g5.16xlarge: {family: gpu, accelerator: A10G, devices: 1, usd_per_hour: 4.096}
g5.24xlarge: {family: gpu, accelerator: A10G, devices: 4, usd_per_hour: 8.144}
g5.48xlarge: {family: gpu, accelerator: A10G, devices: 8, usd_per_hour: 16.288}
g6.xlarge: {family: gpu, accelerator: L4, devices: 1, usd_per_hour: 0.8048}
g6.2xlarge: {family: gpu, accelerator: L4, devices: 1, usd_per_hour: 0.9776}
g6.4xlarge: {family: gpu, accelerator: L4, devices: 1, usd_per_hour: 1.3232}
g6.8xlarge: {family: gpu, accelerator: L4, devices: 1, usd_per_hour: 2.0144}
g6.12xlarge: {family: gpu, accelerator: L4, devices: 4, usd_per_hour: 4.6016}
g6.16xlarge: {family: gpu, accelerator: L4, devices: 1, usd_per_hour: 3.3968}
g6.24xlarge: {family: gpu, accelerator: L4, devices: 4, usd_per_hour: 6.6752}
g6.48xlarge: {family: gpu, accelerator: L4, devices: 8, usd_per_hour: 13.3504}
g6e.xlarge: {family: gpu, accelerator: L40S, devices: 1, usd_per_hour: 1.861}
g6e.2xlarge: {family: gpu, accelerator: L40S, devices: 1, usd_per_hour: 2.24208}
g6e.4xlarge: {family: gpu, accelerator: L40S, devices: 1, usd_per_hour: 3.00424}
g6e.8xlarge: {family: gpu, accelerator: L40S, devices: 1, usd_per_hour: 4.52856}
g6e.12xlarge: {family: gpu, accelerator: L40S, devices: 4, usd_per_hour: 10.49264}
g6e.16xlarge: {family: gpu, accelerator: L40S, devices: 1, usd_per_hour: 7.57719}
g6e.24xlarge: {family: gpu, accelerator: L40S, devices: 4, usd_per_hour: 15.06559}
g6e.48xlarge: {family: gpu, accelerator: L40S, devices: 8, usd_per_hour: 30.13118}
inf2.xlarge: {family: neuron, accelerator: Inferentia2, devices: 2, usd_per_hour: 0.7582}
inf2.8xlarge: {family: neuron, accelerator: Inferentia2, devices: 2, usd_per_hour: 1.96786}
inf2.24xlarge: {family: neuron, accelerator: Inferentia2, devices: 12, usd_per_hour: 6.49063}
inf2.48xlarge: {family: neuron, accelerator: Inferentia2, devices: 24, usd_per_hour: 12.98127}
p4d.24xlarge: {family: gpu, accelerator: A100, devices: 8, usd_per_hour: 21.957642}
p4de.24xlarge: {family: gpu, accelerator: A100, devices: 8, usd_per_hour: 27.44705}
p5.4xlarge: {family: gpu, accelerator: H100, devices: 1, usd_per_hour: 6.88}
p5.48xlarge: {family: gpu, accelerator: H100, devices: 8, usd_per_hour: 55.04}
p5en.48xlarge: {family: gpu, accelerator: H200, devices: 8, usd_per_hour: 63.296}
trn1.2xlarge: {family: neuron, accelerator: Trainium, devices: 2, usd_per_hour: 1.34375}
trn1.32xlarge: {family: neuron, accelerator: Trainium, devices: 32, usd_per_hour: 21.5}
trn1n.32xlarge: {family: neuron, accelerator: Trainium, devices: 32, usd_per_hour: 24.78}
trn2.3xlarge: {family: neuron, accelerator: Trainium2, devices: 4}
trn2.48xlarge: {family: neuron, accelerator: Trainium2, devices: 64}
