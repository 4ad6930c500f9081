/** A file of `browser/`, as the text that a browser runs. The build compiles it. */
declare module '*?raw' {
  const text: string;
  export default text;
}
