export default function ({ data }) {
  bus.blind = data;
  amendAddress({ blind: data ? "1" : null });
}
