// Keeps a command's DNS queries on this machine. By default nothing answers them.
require('node:dns').promises.setServers([`127.0.0.1:${process.env.TEST_DNS_PORT ?? 9}`]);
