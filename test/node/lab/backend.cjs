// Greets each TCP client and answers each datagram with "NAME HOSTNAME CLIENT_IP". TCP clients are then echoed.
const { NAME, PORT = 8080 } = process.env;
const greeting = (address) => `${NAME} ${require('node:os').hostname()} ${address.replace('::ffff:', '')}`;

require('node:net')
  .createServer((socket) => {
    socket.on('error', () => {}).write(greeting(socket.remoteAddress));
    socket.pipe(socket);
  })
  .listen(PORT, '::', () => console.log('listening'));

const udp = require('node:dgram').createSocket('udp6').bind(PORT);
udp.on('message', (_, from) => udp.send(greeting(from.address), from.port, from.address));
process.on('SIGTERM', () => process.exit());
