export default function ({ data }) {
  bus.publish("marks", data);
}
