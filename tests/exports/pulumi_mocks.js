// Runs ./index.js without an engine or AWS, and prints the resources that it declares.
const load = require("module").createRequire(`${process.cwd()}/`);
const resources = [];

load("@pulumi/pulumi")
  .runtime.setMocks({
    newResource({ type, name, inputs }) {
      resources.push({ type: type.split(":").pop(), name, inputs });
      return { id: `id-${name}`, state: { ...inputs, latestVersion: 7, output: inputs.input } };
    },
    call: ({ inputs }) => ({
      version: "1.33",
      endpoint: "https://api.corp.test",
      certificateAuthorities: [{ data: "the-authority" }],
      kubernetesNetworkConfigs: [{ serviceIpv4Cidr: "172.20.0.0/16", serviceIpv6Cidr: "" }],
      vpcConfig: { clusterSecurityGroupId: "sg-cluster" },
      insecureValue: `value of ${inputs.name}`,
    }),
  })
  .then(() => load("./index.js"));

process.once("beforeExit", () => console.log(JSON.stringify(resources)));
